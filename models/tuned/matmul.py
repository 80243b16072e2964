"""Float32 matrix products through oneDNN. PyTorch gives them to MKL, which runs at half the speed on AMD's CPUs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_KERNELS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEWEST_ROWS = 16  # below this, as in decoding token by token, the call costs more than it saves


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `functional.linear`, through oneDNN where that is faster."""
    is_float32 = inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if _HAS_KERNELS and inputs.is_cpu and is_float32 and inputs.numel() >= _FEWEST_ROWS * inputs.shape[-1]:
        return _Linear.apply(inputs.flatten(0, -2), weight, bias).unflatten(0, inputs.shape[:-1])
    return functional.linear(inputs, weight, bias)


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`, copying only `right`, which should be the narrower."""
    return linear(right.T, left.T).T


class Linear(nn.Linear):
    """A linear layer that uses `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def tune_linear_layers(model: nn.Module) -> None:
    """Make the model's linear layers use `linear`. This is in place, so the weights keep their names and stay tied."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        bias = None if bias is None else bias.contiguous()  # its stride would be ignored
        # The operator that torch.compile emits; eager PyTorch has no public way to it.
        return torch.ops.mkldnn._linear_pointwise(inputs, _dense(weight), bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        return (
            linear(gradient, weight.T) if for_inputs else None,
            outer_sum(gradient, inputs) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


def _dense(matrix: Tensor) -> Tensor:
    """Any other strides would send oneDNN to its reference loop."""
    return matrix if matrix.T.is_contiguous() else matrix.contiguous()
