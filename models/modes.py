"""Running a model without training it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import backends, nn

# These may round float32 to fewer bits. cuDNN does by default (TF32), and the others where a program asks for speed.
_FLOAT32_KERNELS: dict[str, list[Any]] = {
    "cuda": [backends.cuda.matmul, *(getattr(backends.cudnn, kernel) for kernel in ("conv", "rnn"))],
    "cpu": [getattr(backends.mkldnn, kernel) for kernel in ("matmul", "conv", "rnn")],
}


@contextmanager
def frozen(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Make `model` a fixed function that is differentiable in its input only, and restore it afterwards."""
    modules = list(model.modules())
    rnns = [module for module in modules if isinstance(module, nn.RNNBase)]
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    # A weight's cast that autocast cached here would have no graph, and the training pass after would reuse it.
    uncached = torch.autocast(device.type, enabled=torch.is_autocast_enabled(device.type), cache_enabled=False)
    with restoring(modules, "training"), restoring(rnns, "dropout"), restoring(trainable, "requires_grad"), uncached:
        model.eval()
        for rnn in rnns:
            rnn.training, rnn.dropout = True, 0.0  # cuDNN has no backward pass in eval mode
        for weight in trainable:
            weight.requires_grad_(False)
        with attention_for_any_length():
            yield


@contextmanager
def attention_for_any_length() -> Iterator[None]:
    """Do without cuDNN's attention, which builds a plan for each new length, and nearly every batch has one."""
    was_enabled = backends.cuda.cudnn_sdp_enabled()
    backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        backends.cuda.enable_cudnn_sdp(was_enabled)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Compute in true float32, for fine signal work and for reported results, which saved audio must give again."""
    kernels = _FLOAT32_KERNELS.get(device.type, ())
    with restoring(kernels, "fp32_precision"), torch.autocast(device.type, enabled=False):
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        yield


@contextmanager
def restoring(owners: Collection[Any], attribute: str) -> Iterator[None]:
    """Give each of the owners its present value of the attribute again afterwards."""
    before = [getattr(owner, attribute) for owner in owners]
    try:
        yield
    finally:
        for owner, value in zip(owners, before, strict=True):
            setattr(owner, attribute, value)
