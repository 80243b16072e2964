"""DeepSpeech2's convolutions, on (batch, frames, channels, bins)."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from mishear.models.tuned.matmul import linear

_BIN_STRIDE = 2


class ConvBlock(nn.Module):
    """Convolution, batch norm and a clipped ReLU. It halves the bins."""

    def __init__(self, in_channels: int, out_channels: int, kernel: tuple[int, int], frame_stride: int) -> None:
        super().__init__()
        padding = kernel[0] // 2, kernel[1] // 2
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, (_BIN_STRIDE, frame_stride), padding)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, inputs: Tensor, valid_outputs: Tensor) -> Tensor:
        valid = valid_outputs[:, :, None, None]
        convolve = fourier_convolution if inputs.is_cpu else plain_convolution
        conv, norm, frame_stride = self.conv, self.norm, self.conv.stride[1]
        assert conv.bias is not None and norm.running_mean is not None and norm.running_var is not None
        if norm.training:
            outputs = convolve(inputs, conv.weight, conv.bias, frame_stride) * valid
            outputs = norm(outputs.flatten(0, 1)[..., None]).view(outputs.shape)
        else:
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            bias = (conv.bias - norm.running_mean) * scale + norm.bias
            outputs = convolve(inputs, conv.weight * scale[:, None, None, None], bias, frame_stride)
        return functional.hardtanh(outputs, 0.0, 20.0) * valid


def plain_convolution(inputs: Tensor, weight: Tensor, bias: Tensor, frame_stride: int) -> Tensor:
    padding = weight.shape[2] // 2, weight.shape[3] // 2
    outputs = functional.conv2d(inputs.permute(0, 2, 3, 1), weight, bias, (_BIN_STRIDE, frame_stride), padding)
    return outputs.permute(0, 3, 1, 2)


def fourier_convolution(inputs: Tensor, weight: Tensor, bias: Tensor, frame_stride: int) -> Tensor:
    """The same in a third of the arithmetic, and without the slow input gradient of a one-channel convolution.

    After a Fourier transform across the bins, each component has a small convolution of its own, over time only.
    """
    batch, frames, in_channels, bins = inputs.shape
    out_channels, _, bin_taps, frame_taps = weight.shape
    analysis, of_taps, synthesis, of_constant = _transforms(bins, bin_taps, weight.dtype)
    filters = torch.einsum("kabpf,ocft->kaobpct", of_taps, weight).reshape(-1, 4 * in_channels, 1, frame_taps)
    components = linear(inputs, analysis).mT.reshape(batch, 1, frames, -1).permute(0, 3, 1, 2)
    biases = torch.outer(of_constant, bias).flatten()
    filtered = functional.conv2d(components, filters, biases, (1, frame_stride), (0, frame_taps // 2), 1, len(of_taps))
    return linear(filtered.permute(0, 2, 3, 1).reshape(batch, -1, len(of_constant), out_channels).mT, synthesis)


@functools.cache
@torch.inference_mode(False)
def _transforms(bins: int, taps: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Matrices for the inputs, the weights, the outputs and the bias.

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
    of_outputs = waves(torch.arange(out_bins)).flatten(0, 1)
    matrices = by_parity(torch.arange(bins)).flatten(0, 2), of_taps, of_outputs.T / count, of_outputs.sum(dim=1)
    return tuple(matrix.to(dtype) for matrix in matrices)
