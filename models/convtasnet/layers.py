"""The separators' layers. All take (..., frames, channels), so that 1x1 convolutions are matmuls."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mishear.models.tuned.matmul import Linear

HEAD_SIZE = 64
_TAPS = 3
_QUIET_START = 0.2  # of PyTorch's initial weights


def normalized(hidden: Tensor) -> Tensor:
    """Standardise each frame over its channels, with nothing to learn."""
    # The kernel sums in float32 anyway. CUDA's autocast would also copy its input and its output to that.
    with torch.autocast(hidden.device.type, enabled=False):
        return functional.layer_norm(hidden, hidden.shape[-1:])


def quiet_linear(inputs: int, outputs: int) -> Linear:
    """Return a layer that starts small, so that a new branch barely disturbs what it is added to."""
    layer = Linear(inputs, outputs, bias=False)
    with torch.no_grad():
        layer.weight *= _QUIET_START
    return layer


def dilated_filter(hidden: Tensor, taps: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """A depthwise convolution over time, with (channels, taps).

    Folding time into `dilation` columns turns it into an undilated one, which oneDNN trains many times faster.
    """
    frames, channels = hidden.shape[-2:]
    spare = -frames % dilation
    padded = functional.pad(hidden, (0, 0, 0, spare)) if spare else hidden
    folded = padded.reshape(-1, (frames + spare) // dilation, dilation, channels).permute(0, 3, 1, 2)
    filtered = functional.conv2d(folded, taps[:, None, :, None], bias, padding=(taps.shape[1] // 2, 0), groups=channels)
    return filtered.permute(0, 2, 3, 1).reshape(padded.shape)[..., :frames, :]


class DilatedFilter(nn.Module):
    """A depthwise convolution over time, with three taps that lie `dilation` frames apart."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        # Flat, so that the optimiser does not treat it as a matrix.
        self.weight = nn.Parameter(torch.empty(channels * _TAPS).uniform_(-1, 1) * _TAPS**-0.5)
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, hidden: Tensor) -> Tensor:
        return dilated_filter(hidden, self.weight.view(-1, _TAPS), self.bias, self.dilation)


class GatedBlock(nn.Module):
    """A residual block in which a dilated filter's output is gated by a projection of the same input."""

    def __init__(self, channels: int, hidden_channels: int, dilation: int) -> None:
        super().__init__()
        self.values = Linear(channels, hidden_channels)
        self.gates = Linear(channels, hidden_channels)
        self.filter = DilatedFilter(hidden_channels, dilation)
        self.output = quiet_linear(hidden_channels, channels)

    def forward(self, hidden: Tensor) -> Tensor:
        inputs = normalized(hidden)
        return hidden + self.output(self.filter(self.values(inputs)) * functional.silu(self.gates(inputs)))


class Attention(nn.Module):
    """Residual self-attention, which lets a voice keep its stream across pauses longer than the convolutions reach."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.projections = Linear(channels, 3 * heads * HEAD_SIZE)
        self.output = quiet_linear(heads * HEAD_SIZE, channels)

    def forward(self, hidden: Tensor) -> Tensor:
        parts = self.projections(normalized(hidden)).unflatten(2, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        return hidden + self.output(functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
