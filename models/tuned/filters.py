"""Grouped filters along time, through `filters.cpp`. oneDNN would build a kernel for each length, and copy the data."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.nn.grad import conv1d_weight

from mishear.core.signals import zero_padding
from mishear.models.tuned import kernels

_MOST_TAPS = 11


def grouped_filter(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, lengths: Tensor, groups_inside: bool = False
) -> Tensor:
    """From (batch, groups, in, frames) and (groups, out, in, odd taps) to (batch, groups, out, frames).

    Padding counts as zero, and comes out as zero. With `groups_inside`, memory holds `out` before `groups`.
    """
    batch, groups, channels, frames = inputs.shape
    if not (kernels.can_take(inputs) and kernels.can_take(weight) and weight.shape[3] <= _MOST_TAPS):
        return plain_grouped_filter(inputs, weight, bias, lengths)
    in_range = len(lengths) == batch and lengths.min() > 0 and lengths.max() <= frames
    if not (in_range and (len(weight), weight.shape[2]) == (groups, channels)):  # the kernel checks no index
        raise ValueError(f"inputs of shape {tuple(inputs.shape)} do not suit these weights and lengths")
    return _Filter.apply(inputs, weight, bias, lengths.long().contiguous(), groups_inside)


def plain_grouped_filter(inputs: Tensor, weight: Tensor, bias: Tensor | None, lengths: Tensor) -> Tensor:
    """Compute `grouped_filter` with PyTorch's own convolution."""
    groups, taps, signal = len(weight), weight.shape[3], zero_padding(inputs, lengths).flatten(1, 2)
    flat_bias = None if bias is None else bias.flatten()
    outputs = functional.conv1d(signal, weight.flatten(0, 1), flat_bias, padding=taps // 2, groups=groups)
    return zero_padding(outputs.unflatten(1, (groups, -1)), lengths)


class _Filter(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, lengths: Tensor, groups_inside: bool
    ) -> Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight, lengths)
        ctx.groups_inside = inputs.stride(1) < inputs.stride(2)
        return _run(inputs, weight, bias, lengths, groups_inside)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, lengths = ctx.saved_tensors
        of_inputs = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            of_inputs = _run(gradient, weight.flip(3).transpose(1, 2), None, lengths, ctx.groups_inside)
        if any(ctx.needs_input_grad[1:3]):
            gradient = zero_padding(gradient, lengths)
            of_bias = gradient.sum((0, 3)) if ctx.needs_input_grad[2] else None
        if inputs is not None:
            signal, shape = zero_padding(inputs, lengths).flatten(1, 2), weight.flatten(0, 1).shape
            of_weight = conv1d_weight(
                signal, shape, gradient.flatten(1, 2), padding=shape[2] // 2, groups=len(weight)
            ).view(weight.shape)
        return of_inputs, of_weight, of_bias, None, None


def _run(inputs: Tensor, weight: Tensor, bias: Tensor | None, lengths: Tensor, groups_inside: bool) -> Tensor:
    batch, groups, _, frames = inputs.shape
    _, channels, _, taps = weight.shape
    layout = (0, 2, 1, 3) if groups_inside else (0, 1, 2, 3)
    outputs = torch.empty_permuted((batch, groups, channels, frames), layout, dtype=torch.float32)
    inputs, weight = inputs if inputs.stride(3) == 1 else inputs.contiguous(), weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    strides = torch.tensor([*inputs.stride(), *outputs.stride()])
    arrays = lengths, weight, bias, inputs.data_ptr(), outputs.data_ptr(), strides
    kernels.call("filter", *inputs.shape, channels, taps, *arrays)
    return outputs
