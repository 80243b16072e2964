"""Added noise: white, as a channel and as randomised smoothing, and recorded."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from mishear.core.audio import repeated, without_offset
from mishear.core.errors import check_number
from mishear.defenses.recordings import FromRecordings
from mishear.defenses.transform import Transform


@dataclass(frozen=True)
class Noise(Transform):
    """Adds white noise at `setting` dB below the clip, so that one setting suits any level."""

    name = "noise"
    is_random = True
    family, wording, axis = "white noise", "{:g} dB SNR", "SNR (dB)"
    ladder: ClassVar[tuple[float, ...]] = (30, 20, 10, 0)
    setting: float = 30

    def __post_init__(self) -> None:
        check_number(f"{self.name}'s SNR in dB", self.setting, at_least=-20, at_most=100)

    def apply(self, clip: Tensor) -> Tensor:
        deviation = without_offset(clip).norm() * len(clip) ** -0.5 * 10 ** (-self.setting / 20)
        return clip + deviation * self._noise_for(clip).to(clip.device)

    def _noise_for(self, clip: Tensor) -> Tensor:
        """It has a power of 1."""
        return torch.randn(len(clip), generator=self._generator(clip))


@dataclass(frozen=True)
class Smooth(Noise):
    """Randomised smoothing: the pipeline transcribes several noisy copies, and votes on each word."""

    name = "smooth"
    votes = 9


@dataclass(frozen=True)
class Background(FromRecordings, Noise):
    """Adds a random stretch of one of the user's recordings, at `setting` dB below the clip."""

    name, family = "background", "recorded noise"
    ladder = (20, 10, 5, 0)
    setting: float = 10

    def _noise_for(self, clip: Tensor) -> Tensor:
        recording = self._recording_for(clip)
        start = self.redrawn("start")._one_of(max(len(recording) - len(clip), 0) + 1, clip)
        noise = repeated(recording[start : start + len(clip)], len(clip))
        if noise.min() == noise.max():  # a gap, or the padding after a short sound; a recording starts with none
            noise = repeated(recording[: len(clip)], len(clip))
        return torch.nn.functional.normalize(without_offset(noise), dim=0) * len(clip) ** 0.5
