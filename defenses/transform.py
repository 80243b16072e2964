"""What every defence and channel shares."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from mishear.core.seeding import derive_seed, generator_for
from mishear.core.signals import Waveforms


@dataclass(frozen=True)
class Transform(ABC):
    """A defence or a channel: it maps each clip of a batch to one of the same length.

    A subclass gives a `name`, the default of its one `setting`, and `apply`. Any step that has no gradient passes it
    straight through, so that an attack can adapt to it.
    """

    name: ClassVar[str]
    is_random: ClassVar[bool] = False
    votes: ClassVar[int] = 1  # how many draws a pipeline transcribes and votes over
    setting: float
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.name}:{self.setting:g}"

    def __call__(self, audio: Waveforms) -> Waveforms:
        with torch.autocast(audio.samples.device.type, enabled=False):
            return Waveforms.from_clips([self.apply(clip) for clip in audio.clips()])

    @abstractmethod
    def apply(self, clip: Tensor) -> Tensor:
        """Transform one unpadded clip, (time,), at 16 kHz."""

    def redrawn(self, *salt: object) -> Self:
        """Return a copy whose random draws are independent of these, and of those for any other `salt`."""
        return replace(self, seed=derive_seed(self.seed, *salt))

    def _generator(self, clip: Tensor) -> torch.Generator:
        """Draws follow the clip itself, so a saved file gives the same text again, in any batch."""
        return generator_for(self.name, self.seed, hashlib.sha256(clip.detach().cpu().numpy().tobytes()).digest())
