"""Running a model without training it."""

from collections.abc import Iterator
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
    modes = {module: module.training for module in model.modules()}
    rnn_dropouts = {module: module.dropout for module in modes if isinstance(module, nn.RNNBase)}
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    # A weight's cast that autocast cached here would have no graph, and the training pass after would reuse it.
    uncached = torch.autocast(device.type, enabled=torch.is_autocast_enabled(device.type), cache_enabled=False)
    try:
        model.eval()
        for rnn in rnn_dropouts:
            rnn.training, rnn.dropout = True, 0.0  # cuDNN has no backward pass in eval mode
        for weight in trainable:
            weight.requires_grad_(False)
        with uncached:
            yield
    finally:
        for module, training in modes.items():
            module.training = training
        for rnn, dropout in rnn_dropouts.items():
            rnn.dropout = dropout
        for weight in trainable:
            weight.requires_grad_(True)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """True float32, for fine signal work and for whatever is reported, which the saved file must give again."""
    kernels = _FLOAT32_KERNELS.get(device.type, ())
    before = [kernel.fp32_precision for kernel in kernels]
    try:
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for kernel, precision in zip(kernels, before, strict=True):
            kernel.fp32_precision = precision
