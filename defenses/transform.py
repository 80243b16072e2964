"""What every defence and channel shares."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.seeding import derive_seed, generator_for
from mishear.core.signals import Waveforms


@dataclass(frozen=True)
class Transform(ABC):
    """A defence or a channel: it maps each clip of a batch to another.

    A subclass gives a `name`, the default of its one `setting`, and `apply`. Any step that has no gradient passes it
    straight through, so that an attack can adapt to it. A channel also gives the words by which reports call it.
    """

    name: ClassVar[str]
    is_random: ClassVar[bool] = False
    votes: ClassVar[int] = 1  # how many draws a pipeline transcribes and votes over
    keeps_timing: ClassVar[bool] = True  # whether the output still lines up with the input, sample by sample
    family: ClassVar[str]  # what a report calls it
    wording: ClassVar[str]  # of the setting, which fills its braces
    axis: ClassVar[str] = ""  # the setting's name and unit, on a figure
    ladder: ClassVar[tuple[float, ...]] = ()  # the settings of a sweep
    takes_setting: ClassVar[bool] = True
    setting: float = 0
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.name}:{self.setting:g}" if self.takes_setting else self.name

    def __call__(self, audio: Waveforms) -> Waveforms:
        with torch.autocast(audio.samples.device.type, enabled=False):
            return Waveforms.from_clips([self.apply(clip) for clip in audio.clips()])

    @abstractmethod
    def apply(self, clip: Tensor) -> Tensor:
        """Transform one unpadded clip, (time,), at 16 kHz."""

    def redrawn(self, *salt: object) -> Self:
        """Return a copy whose random draws are independent of these, and of those for any other `salt`."""
        return replace(self, seed=derive_seed(self.seed, *salt))

    def _one_of(self, count: int, clip: Tensor) -> int:
        """Draw a number below `count`."""
        return int(torch.randint(count, (), generator=self._generator(clip)))

    def _generator(self, clip: Tensor) -> torch.Generator:
        """Draws follow the clip itself, so a saved file gives the same text again, in any batch."""
        return generator_for(self.name, self.seed, hashlib.sha256(clip.detach().cpu().numpy().tobytes()).digest())


def check_for_mixtures(channels: Iterable[Transform]) -> None:
    """Raise InputError for a channel after which a separator's streams could not be matched to their speakers."""
    if moving := next((channel for channel in channels if not channel.keeps_timing), None):
        raise InputError(
            f"the channel {moving.name} moves a mixture out of step with its sources; use it on one speaker"
        )
