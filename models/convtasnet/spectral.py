"""ConvTasNet's dilated masker on a fixed STFT. A learned filterbank needs far more training than a CPU can give."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mishear.core.errors import Bounded, bounded
from mishear.models.convtasnet.framing import BINS, analyze, phase_advance, polar, synthesize
from mishear.models.convtasnet.layers import HEAD_SIZE, Attention, DilatedFilter, GatedBlock, normalized, quiet_linear
from mishear.models.separator import Separator
from mishear.models.tuned.matmul import Linear

_LOW_BINS = BINS // 2  # up to 4 kHz: nearly all the energy, so only these get phase features and a refined mask
_BAND = 8  # bins that the refiner sees at once
_HINTS = 2  # values per bin that the masker passes to the refiner, beside its masks
_DILATIONS = (1, 2, 4, 8, 16, 32)
_BLOCKS_PER_ATTENTION = 4
_MASK_RANGE = (-0.2, 1.2)  # a little past 0 and 1, which a sigmoid could only approach


@dataclass(frozen=True)
class SpectralSize(Bounded, prefix="network."):
    """The separator to build when training starts from scratch.

    Args:
        speakers: The number of outputs.
        channels: Channels between blocks.
        hidden_channels: Channels inside a block.
        blocks: The number of blocks.
        refiner_channels: Channels of the network that corrects the masks band by band.
    """

    speakers: int = bounded(2, at_least=2, at_most=5)
    channels: int = bounded(192, at_least=1)
    hidden_channels: int = bounded(256, at_least=1)
    blocks: int = bounded(12, at_least=1)
    refiner_channels: int = bounded(64, at_least=1)


class SpectralTasNet(Separator):
    """Separates by a complex mask for each speaker on the mixture's STFT."""

    def __init__(self, architecture: SpectralSize) -> None:
        super().__init__()
        self.architecture = architecture
        self.streams = speakers = architecture.speakers
        channels, narrow = architecture.channels, architecture.refiner_channels
        self.input = Linear(BINS + 2 * _LOW_BINS, channels)
        self.masker = nn.Sequential()
        for index in range(architecture.blocks):
            if index and index % _BLOCKS_PER_ATTENTION == 0:
                self.masker.append(Attention(channels, heads=max(1, channels // HEAD_SIZE - 1)))
            self.masker.append(GatedBlock(channels, architecture.hidden_channels, _DILATIONS[index % len(_DILATIONS)]))
        self.masks = Linear(channels, speakers * BINS)
        self.hints = Linear(channels, _HINTS * _LOW_BINS)
        self.refiner = nn.Sequential(
            Linear((speakers + _HINTS + 3) * _BAND, narrow),
            DilatedFilter(narrow, dilation=1),
            nn.ReLU(),
            Linear(narrow, narrow),
            nn.ReLU(),
            quiet_linear(narrow, 2 * speakers * _BAND),
        )

    def forward(self, mixtures: Tensor) -> Tensor:
        spectrum, level = analyze(mixtures)
        return synthesize(self._masks(*_features(spectrum)) * spectrum[:, :, None], level, mixtures.shape[1])

    def _masks(self, levels: Tensor, advance: Tensor) -> Tensor:
        """Complex, (batch, frames, streams, bins)."""
        hidden = normalized(self.masker(self.input(torch.cat([levels, advance.flatten(2)], dim=2))))
        coarse = self.masks(hidden).unflatten(2, (self.streams, BINS))
        observed = torch.cat([levels[:, :, None, :_LOW_BINS], advance], dim=2).to(coarse.dtype)
        local = torch.cat([coarse[..., :_LOW_BINS], self.hints(hidden).unflatten(2, (_HINTS, -1)), observed], dim=2)
        bands = local.unflatten(3, (-1, _BAND)).permute(0, 3, 1, 2, 4).flatten(3)
        fine = self.refiner(bands).unflatten(3, (-1, _BAND)).permute(0, 2, 3, 1, 4).flatten(3)
        correction, imaginary = functional.pad(fine, (0, BINS - _LOW_BINS)).float().chunk(2, dim=2)
        low, high = _MASK_RANGE
        return torch.complex(low + (high - low) * (coarse + correction).sigmoid(), imaginary)


def _features(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """Compressed magnitudes, and each low bin's phase advance, which tells a partial's exact frequency."""
    compressed, phase = polar(spectrum)
    advance = phase_advance(phase[..., :_LOW_BINS]) * compressed[..., :_LOW_BINS]
    return 2 * compressed - 1, torch.stack([advance.real, advance.imag], dim=2)
