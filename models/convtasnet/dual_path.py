"""A separator that splits the spectrum into bands, and works across bands and across time in turn.

The bands are after Luo and Yu's band-split RNN (2023), and the blocks after Saijo et al.'s TF-Locoformer (2024).
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mishear.core.errors import Bounded, bounded
from mishear.models.convtasnet.framing import analyze, phase_advance, polar, synthesize
from mishear.models.convtasnet.layers import normalized, quiet_linear
from mishear.models.separator import Separator
from mishear.models.tuned.matmul import Linear

# The number of bands of each width in bins, up to 1, 2, 4 and 8 kHz. Low bands are narrow enough to part harmonics.
_BANDS = {2: 16, 4: 8, 8: 8, 32: 4}
_FEATURES = 5  # of a bin: its level, and its phase against the last frame's and against the bin's below
_TAPS = 3  # of each convolution, and of the filter that makes a stream
_HEAD_SIZE = 32
_TIME_DILATIONS, _BAND_DILATIONS = (1, 2, 4, 8), (1, 2)
_POSITION_SCALE = 0.3  # about that of a band's projected features


@dataclass(frozen=True)
class DualPathSize(Bounded, prefix="network."):
    """The size of a `DualPathSeparator`.

    Args:
        speakers: The number of outputs.
        channels: Channels of each band in each frame.
        hidden_channels: Channels inside a gated convolution.
        blocks: Pairs of a pass across bands and a pass across time.
    """

    speakers: int = bounded(2, at_least=2, at_most=5)
    channels: int = bounded(64, at_least=1)
    hidden_channels: int = bounded(128, at_least=1)
    blocks: int = bounded(6, at_least=1)


class DualPathSeparator(Separator):
    """Makes each bin of a stream from that bin of the mixture in three frames, with complex weights that it predicts.

    All bands share the blocks' weights. Only convolutions tell the order of frames, so a clip may have any length.
    """

    def __init__(self, architecture: DualPathSize) -> None:
        super().__init__()
        self.architecture = architecture
        self.streams = architecture.speakers
        channels = architecture.channels
        self.inputs = nn.ModuleList(Linear(width * _FEATURES, channels) for width in _BANDS)
        # Flat, so that the optimiser does not treat it as a matrix.
        self.positions = nn.Parameter(_POSITION_SCALE * torch.randn(sum(_BANDS.values()) * channels))
        self.passes = nn.Sequential()
        for index in range(architecture.blocks):
            for across_time, dilations in (False, _BAND_DILATIONS), (True, _TIME_DILATIONS):
                self.passes.append(_Pass(architecture, across_time, dilations[index % len(dilations)]))
        self.outputs = nn.ModuleList(quiet_linear(channels, width * self.streams * _TAPS * 2) for width in _BANDS)

    def forward(self, mixtures: Tensor) -> Tensor:
        spectrum, level = analyze(mixtures)
        weights = self._bins(normalized(self.passes(self._bands(_features(spectrum)))))
        nearby = functional.pad(spectrum, (0, 0, _TAPS // 2, _TAPS // 2)).unfold(1, _TAPS, 1)
        # The weights change an equal share of the mixture, so training starts from that.
        spectra = (weights * nearby[:, :, :, None]).sum(dim=4) + spectrum[..., None] / self.streams
        return synthesize(spectra.transpose(2, 3), level, mixtures.shape[1])

    def _bands(self, features: Tensor) -> Tensor:
        """From (batch, frames, bins, features) to (batch, frames, bands, channels)."""
        ranges = features.split([width * count for width, count in _BANDS.items()], dim=2)
        parts = zip(self.inputs, ranges, _BANDS.values(), strict=True)
        hidden = torch.cat([layer(own.flatten(2).unflatten(2, (count, -1))) for layer, own, count in parts], dim=2)
        return hidden + self.positions.view(hidden.shape[2:]).to(hidden.dtype)

    def _bins(self, hidden: Tensor) -> Tensor:
        """From (batch, frames, bands, channels) to complex (batch, frames, bins, streams, taps)."""
        parts = zip(self.outputs, hidden.split(list(_BANDS.values()), dim=2), strict=True)
        weights = torch.cat([layer(own).flatten(2) for layer, own in parts], dim=2)
        return torch.view_as_complex(weights.float().unflatten(2, (-1, self.streams, _TAPS, 2)))


class _Pass(nn.Module):
    """A gated convolution and then attention, both residual, along one axis of (batch, frames, bands, channels)."""

    def __init__(self, size: DualPathSize, across_time: bool, dilation: int) -> None:
        super().__init__()
        self.across_time = across_time
        taps = (_TAPS, 1) if across_time else (1, _TAPS)
        padding = taps[0] // 2 * dilation, taps[1] // 2 * dilation
        dilations = (dilation, 1) if across_time else (1, dilation)
        self.content, self.gates = (
            nn.Conv2d(size.channels, size.hidden_channels, taps, 1, padding, dilations, bias=False) for _ in range(2)
        )
        self.gated_output = quiet_linear(size.hidden_channels, size.channels)
        attended = max(1, size.channels // _HEAD_SIZE) * _HEAD_SIZE
        self.projections = nn.ModuleList(Linear(size.channels, attended, bias=False) for _ in range(3))
        self.attention_output = quiet_linear(attended, size.channels)

    def forward(self, hidden: Tensor) -> Tensor:
        image = normalized(hidden).permute(0, 3, 1, 2)  # channels stay last in memory, where both axes need no copy
        gated = _gated(self.content(image), self.gates(image))
        hidden = hidden + self.gated_output(gated.permute(0, 2, 3, 1))
        return hidden + self.attention_output(self._attend(normalized(hidden)))

    def _attend(self, inputs: Tensor) -> Tensor:
        """Across time, each band counts as further heads. Across bands, each frame counts as a further clip."""
        sequences = inputs.shape[:2] if self.across_time else (len(inputs) * inputs.shape[1], inputs.shape[2])
        queries, keys, values = (
            layer(inputs).view(*sequences, -1, _HEAD_SIZE).transpose(1, 2) for layer in self.projections
        )
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        return attended.transpose(1, 2).reshape(*inputs.shape[:3], -1)


def _gated(content: Tensor, gates: Tensor) -> Tensor:
    return content * functional.silu(gates)


def _features(spectrum: Tensor) -> Tensor:
    """(batch, frames, bins, features). They hold only differences of phases, since a voice's own phase is arbitrary."""
    compressed, phase = polar(spectrum)
    advance = compressed * phase_advance(phase)
    slope = compressed * phase * functional.pad(phase, (1, -1)).conj()
    return torch.stack([2 * compressed - 1, advance.real, advance.imag, slope.real, slope.imag], dim=3)
