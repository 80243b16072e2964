"""DeepSpeech2's convolutions, laid out so that a CPU runs them at full speed."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_VECTOR_WIDTH = 16  # floats in an AVX-512 register; with fewer channels than this, most of it idles


class ConvBlock(nn.Module):
    """Convolution, batch norm and a clipped ReLU on (batch, frames, bins, channels)."""

    def __init__(self, in_channels: int, out_channels: int, kernel: tuple[int, int], stride: tuple[int, int]) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, (kernel[0] // 2, kernel[1] // 2))
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, inputs: Tensor, valid_outputs: Tensor) -> Tensor:
        valid = valid_outputs[:, :, None, None]
        outputs = self.norm((folded_convolution(self.conv, inputs) * valid).permute(0, 3, 1, 2))
        return functional.hardtanh(outputs.permute(0, 2, 3, 1), 0.0, 20.0) * valid


def folded_convolution(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
    """What `conv` computes over (bins, frames), with runs of neighbouring bins treated as channels.

    The weight becomes a band, which adds some arithmetic, but the input gradient of a one-channel convolution
    is several times faster this way.
    """
    out_channels, in_channels, bin_taps, frame_taps = conv.weight.shape
    batch, frames, bins, _ = inputs.shape
    bin_stride, frame_stride = conv.stride
    out_fold = max(1, _VECTOR_WIDTH // min(bin_stride * in_channels, out_channels))
    in_fold = out_fold * bin_stride
    span = _ceil_div(bin_taps + in_fold - bin_stride, in_fold)
    out_bins = _ceil_div(bins, bin_stride)
    groups = _ceil_div(out_bins, out_fold) + span - 1

    taps = conv.weight.permute(0, 3, 2, 1)
    spare = span * in_fold - bin_taps
    band = torch.cat([functional.pad(taps, (0, 0, shift, spare - shift)) for shift in range(0, in_fold, bin_stride)])
    band = band.reshape(-1, frame_taps, span, in_fold * in_channels)
    padded = functional.pad(inputs, (0, 0, bin_taps // 2, groups * in_fold - bins - bin_taps // 2))
    folded = padded.reshape(batch, frames, groups, in_fold * in_channels)

    bias = None if conv.bias is None else conv.bias.repeat(out_fold)
    outputs = functional.conv2d(
        folded.permute(0, 3, 1, 2), band.permute(0, 3, 1, 2), bias, (frame_stride, 1), (frame_taps // 2, 0)
    )
    return outputs.permute(0, 2, 3, 1).reshape(batch, outputs.shape[2], -1, out_channels)[:, :, :out_bins]


def _ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
