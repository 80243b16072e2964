"""Random changes to training audio.

SpecAugment's masks are rendered back to a waveform, so the inner attack sees exactly what the model then learns from.
"""

import random
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.audio import resample, within_full_scale
from mishear.core.errors import Bounded, bounded
from mishear.core.signals import Waveforms
from mishear.core.stft import Stft

_STFT = Stft()
_KNOTS = (2, 7)  # from a plain tilt to a few broad peaks
_LARGEST_MASKED_SHARE = 0.1  # of a clip's frames, for one mask: a short clip must keep its word


@dataclass(frozen=True)
class AugmentationConfig(Bounded, prefix="augment."):
    """Random changes to each training clip. Zero turns one off.

    Args:
        speed: The largest change of speed, as a share.
        gain_db: The largest change of level.
        equalizer_db: The largest boost or cut of a smooth random filter.
        masks: How many frequency bands, and how many stretches of time, are silenced.
        mask_bins: The widest band, in bins of 50 Hz.
        mask_frames: The longest stretch, in frames of 10 ms.
    """

    speed: float = bounded(0.0, at_least=0, at_most=0.5)
    gain_db: float = bounded(0.0, at_least=0, at_most=60)
    equalizer_db: float = bounded(0.0, at_least=0, at_most=60)
    masks: int = bounded(0, at_least=0)
    mask_bins: int = bounded(15, at_least=0, below=_STFT.bins)
    mask_frames: int = bounded(15, at_least=0)

    def apply(self, clip: Tensor, rng: random.Random) -> Tensor:
        """Return a changed copy of a mono clip, whose length follows its new speed."""
        # Whole percents keep the resampling kernel small.
        clip = resample(clip, round(100 * (1 + rng.uniform(-self.speed, self.speed))), 100)
        if self.masks or self.equalizer_db:
            clip = self._filtered(clip, rng)
        return within_full_scale(clip * 10 ** (rng.uniform(-self.gain_db, self.gain_db) / 20))

    def _filtered(self, clip: Tensor, rng: random.Random) -> Tensor:
        audio = Waveforms.from_clips([clip])
        spectrum = _STFT.analyze(audio)
        if self.equalizer_db:
            knots = torch.tensor([[[rng.uniform(-1, 1) * self.equalizer_db for _ in range(rng.randint(*_KNOTS))]]])
            spectrum *= 10 ** (functional.interpolate(knots, _STFT.bins, mode="linear", align_corners=True).mT / 20)
        longest = min(self.mask_frames, int(_LARGEST_MASKED_SHARE * spectrum.shape[2]))
        for axis, widest in [(1, self.mask_bins), (2, longest)] * self.masks:
            width = rng.randint(0, widest)
            spectrum.narrow(axis, rng.randint(0, spectrum.shape[axis] - width), width).zero_()
        return _STFT.synthesize(spectrum, audio)[0]
