"""A pretended GPU. Its tensors lie in main memory, say that they are on cuda:0, and raise where CUDA would."""

from dataclasses import replace
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from mishear.jobs.launching.trainer import TrainerConfig

GPU, CPU, META = torch.device("cuda", 0), torch.device("cpu"), torch.device("meta")
_PLACE = {Tensor.device: GPU, Tensor.is_cuda: True, Tensor.is_cpu: False}
# These copy between devices, or take labels and lengths from either.
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "ctc_loss"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}


def is_on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "is_pretended")


def _tensors(*values):
    return [
        part
        for value in values
        for part in (value if isinstance(value, (list, tuple)) else (value,))
        if isinstance(part, Tensor)
    ]


def _placed(tensor, on_gpu):
    if on_gpu:
        tensor.untyped_storage().is_pretended = True
    return tensor


class PretendedGpu(TorchFunctionMode):
    """It sees every call of PyTorch, except those that a backward pass makes."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(function, name, args, kwargs)
        tensors = _tensors(*args, *kwargs.values())
        on_gpu = any(map(is_on_gpu, tensors))
        device = None if kwargs.get("device") is None else torch.device(kwargs["device"])
        # A model that transformers builds anywhere but on the meta device keeps unfilled buffers after loading.
        if name == "_parse_to" or device == META or not (on_gpu or device):
            return function(*args, **kwargs)
        if device:
            on_gpu, kwargs["device"] = device.type == "cuda", CPU
        elif name == "tensor" and not isinstance(args[0], Tensor):
            on_gpu = False
        else:
            _check(name, args, tensors)
        if on_gpu and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} has a generator of the CPU")
        result = (_padded_conv2d if function is torch.conv2d else function)(*args, **kwargs)
        if name in ("as_tensor", "asarray") and is_on_gpu(result) != on_gpu:
            result = result.clone()
        if name not in ("copy_", "__set__", "tolist"):
            for output in _tensors(result):
                _placed(output, on_gpu)
        return result

    def _attribute(self, getter, owner):
        value = getter(owner)
        if not isinstance(owner, Tensor) or not is_on_gpu(owner):
            return value
        return _placed(value, True) if isinstance(value, Tensor) else _PLACE.get(getter.__self__, value)

    def _moved(self, function, name, args, kwargs):
        tensor, *rest = args
        device, dtype = (CPU if name == "cpu" else GPU), None
        if name in ("to", "type_as"):
            device, dtype, *_ = torch._C._nn._parse_to(*rest, **{k: v for k, v in kwargs.items() if k != "copy"})
            device = GPU if any(map(is_on_gpu, _tensors(rest))) else device
        on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        must_copy = kwargs.get("copy", False) or on_gpu != is_on_gpu(tensor)
        return _placed(tensor.to(dtype or tensor.dtype, copy=must_copy), on_gpu)


def _padded_conv2d(inputs, weight, bias=None, stride=1, padding=0, *rest, **options):
    """With DeepSpeech2's wide padding, oneDNN takes a hundred times as long."""
    rows, columns = _pair(padding)
    return torch.conv2d(
        functional.pad(inputs, (columns, columns, rows, rows)), weight, bias, stride, 0, *rest, **options
    )


def _check(name, args, tensors):
    """For a call that has a tensor on the GPU."""
    if name in ("numpy", "__array__"):
        raise TypeError("a tensor on the GPU cannot become a NumPy array")
    if name in _INDEXING:
        is_sound = is_on_gpu(args[0]) or not any(index.dim() and is_on_gpu(index) for index in _tensors(args[1]))
    else:
        is_sound = name in _MAY_MIX or all(is_on_gpu(own) or not own.dim() for own in tensors)
    if not is_sound:
        raise RuntimeError(f"{name} has tensors on the GPU and on the CPU")


def pretend(monkeypatch):
    """Make the accelerator cuda mean the pretended GPU, and return the mode in which that works."""
    unchecked = TrainerConfig.unchecked

    def with_pretended_device(config, cluster=None):
        trainer = unchecked(replace(config, accelerator="cpu"), cluster)
        if config.accelerator != "cpu":
            trainer.strategy._root_device, trainer.accelerator.setup_device = GPU, lambda _: None
        return trainer

    monkeypatch.setattr(TrainerConfig, "unchecked", with_pretended_device)
    monkeypatch.setattr("mishear.jobs.launching.trainer.why_no_gpu", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "pretended")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=24 * 2**30))
    monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda _: None)  # for cuDNN
    for name in "get_rng_state", "set_rng_state", "synchronize":
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    return PretendedGpu()
