"""Gaussian noise, as a channel and as randomised smoothing."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.core.errors import check_number
from mishear.defenses.transform import Transform


@dataclass(frozen=True)
class Noise(Transform):
    """Adds white noise at `setting` dB below the clip, so that one setting suits any level."""

    name = "noise"
    is_random = True
    setting: float = 30

    def __post_init__(self) -> None:
        check_number(f"{self.name}'s SNR in dB", self.setting, at_least=-20, at_most=100)

    def apply(self, clip: Tensor) -> Tensor:
        deviation = clip.norm() * len(clip) ** -0.5 * 10 ** (-self.setting / 20)
        return clip + deviation * torch.randn(len(clip), generator=self._generator(clip)).to(clip.device)


@dataclass(frozen=True)
class Smooth(Noise):
    """Randomised smoothing: the pipeline transcribes several noisy copies, and votes on each word."""

    name = "smooth"
    votes = 9
