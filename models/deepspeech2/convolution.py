"""DeepSpeech2's convolutions, on (batch, channels, bins, frames) with zeros in the padding."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from mishear.core.signals import zero_padding
from mishear.models.modes import full_precision

_BIN_STRIDE = 2


class ConvBlock(nn.Module):
    """Convolution, batch norm and a clipped ReLU. It halves the bins."""

    def __init__(self, in_channels: int, out_channels: int, kernel: tuple[int, int], frame_stride: int) -> None:
        super().__init__()
        padding = kernel[0] // 2, kernel[1] // 2
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, (_BIN_STRIDE, frame_stride), padding)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """`lengths` are the outputs'."""
        convolve = fourier_convolution if inputs.is_cpu else plain_convolution
        conv, norm, frame_stride = self.conv, self.norm, self.conv.stride[1]
        assert conv.bias is not None and norm.running_mean is not None and norm.running_var is not None
        if norm.training:
            outputs = zero_padding(norm(convolve(inputs, conv.weight, conv.bias, frame_stride, lengths)), lengths)
        else:  # fixed statistics go into the weights
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            weight, bias = conv.weight * scale[:, None, None, None], (conv.bias - norm.running_mean) * scale + norm.bias
            outputs = convolve(inputs, weight, bias, frame_stride, lengths)
        return functional.hardtanh(outputs, 0.0, 20.0)


def plain_convolution(inputs: Tensor, weight: Tensor, bias: Tensor, frame_stride: int, lengths: Tensor) -> Tensor:
    """Convolve with a stride of 2 across the bins, and zero each utterance's output frames from its length on."""
    padding = weight.shape[2] // 2, weight.shape[3] // 2
    return zero_padding(functional.conv2d(inputs, weight, bias, (_BIN_STRIDE, frame_stride), padding), lengths)


def fourier_convolution(inputs: Tensor, weight: Tensor, bias: Tensor, frame_stride: int, lengths: Tensor) -> Tensor:
    """The same in a third of the arithmetic, and without the slow input gradient of a one-channel convolution.

    After a Fourier transform across the bins, each component has a small filter of its own, along time only.
    """
    if frame_stride > 1:
        inputs, weight = _stride_as_channels(inputs, weight, frame_stride)
    batch, in_channels, bins, frames = inputs.shape
    out_channels, _, bin_taps, frame_taps = weight.shape
    analysis, of_taps, synthesis = _transforms(bins, bin_taps, weight.dtype)
    with full_precision(inputs.device):
        filters = torch.einsum("kabpf,ocft->kaobpct", of_taps, weight).reshape(-1, 4 * in_channels, frame_taps)
        # With the bins outside the channels, each transform is one wide product for each clip.
        components = analysis.expand(batch, -1, -1).bmm(inputs.transpose(1, 2).flatten(2)).view(batch, -1, frames)
        filtered = functional.conv1d(components, filters, padding=frame_taps // 2, groups=len(of_taps))
        by_component = filtered.view(batch, -1, out_channels * frames)
        outputs = bias.repeat_interleave(frames).baddbmm(synthesis.expand(batch, -1, -1), by_component)
        return zero_padding(outputs.unflatten(2, (out_channels, frames)).transpose(1, 2), lengths)


def _stride_as_channels(inputs: Tensor, weight: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Each of `stride` neighbouring frames becomes a channel, and then the convolution needs no stride in time."""

    def fold(values: Tensor) -> Tensor:
        return values.unflatten(3, (-1, stride)).permute(0, 1, 4, 2, 3).flatten(1, 2)

    before = -(weight.shape[3] // 2) % stride
    taps = functional.pad(weight, (before, before + stride - 1))
    return fold(functional.pad(inputs, (0, -inputs.shape[3] % stride))), fold(taps)


@functools.cache
@torch.inference_mode(False)
def _transforms(bins: int, taps: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Matrices for the inputs, the weights and the outputs.

    Even and odd bins are transformed apart, which makes the stride. Frequencies lie halfway between the usual
    ones, so that every component is a full pair of cosine and sine.
    """
    out_bins = (bins + 1) // 2
    count = (out_bins + taps // 4 + 2) // 2  # with room for the taps, so that nothing wraps around
    frequencies = torch.pi * (torch.arange(count, dtype=torch.float64)[:, None] + 0.5) / count

    def waves(positions: Tensor) -> Tensor:
        return torch.stack([(frequencies * positions).cos(), (frequencies * positions).sin()], dim=1)

    def by_parity(positions: Tensor) -> Tensor:
        return waves(positions // 2)[:, :, None] * torch.stack([positions % 2 == 0, positions % 2 == 1])

    cos, sin = by_parity(torch.arange(taps) - taps // 2).unbind(dim=1)
    of_taps = torch.stack([torch.stack([cos, sin], dim=1), torch.stack([-sin, cos], dim=1)], dim=1)
    analysis = by_parity(torch.arange(bins)).flatten(0, 2)
    synthesis = waves(torch.arange(out_bins)).flatten(0, 1).T / count
    return tuple(matrix.to(dtype).contiguous() for matrix in (analysis, of_taps, synthesis))
