"""Training data for a recogniser without transcripts: new windows at every step, filled with whole clips."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import Dataset

from mishear.core.batch import Batch
from mishear.core.errors import Bounded, bounded
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.augmentation import AugmentationConfig
from mishear.datamodules.speech_set import SpeechSet

_SHORT_SECONDS = 6.0
_LEAST_FILL = 0.7  # of a packed window, which is filled up to a random share above this
_TRIES = 12  # to find clips that still fit
_LONGEST_PAUSE = 0.3  # seconds between two clips


@dataclass(frozen=True)
class WindowsConfig(Bounded, prefix="windows."):
    """How clips are packed into training windows.

    Args:
        seconds: The most audio in a window. Longer recordings are cut into parts.
        batch_size: Windows in a step.
        steps_per_epoch: Steps between two validations and saves. If unset, about one pass over the audio.
        short_share: The share of windows that hold one short clip, as attacks are often made on.
        reversed_share: The share of windows that are played backwards, as a stand-in for other languages.
    """

    seconds: float = bounded(30.0, at_least=1, at_most=30)
    batch_size: int = bounded(4, at_least=1)
    steps_per_epoch: int | None = bounded(None, at_least=1)
    short_share: float = bounded(0.4, at_least=0, at_most=1)
    reversed_share: float = bounded(0.1, at_least=0, at_most=1)

    def steps_for(self, seconds: float, processes: int) -> int:
        """Return the steps of an epoch on this much audio. A window is about half full on average."""
        return self.steps_per_epoch or math.ceil(seconds / (self.seconds / 2 * self.batch_size * processes))


class FreshWindows(Dataset[Batch]):
    """A batch for each (epoch, step), which depends on those and the seed alone. A window holds one speaker."""

    def __init__(
        self, speech: SpeechSet, texts: Mapping[str, str], windows: WindowsConfig, augmentation: AugmentationConfig
    ) -> None:
        self.speech, self.texts, self.windows, self.augmentation = speech, texts, windows, augmentation
        self.by_speaker = defaultdict(list)
        for index, utterance in enumerate(speech.utterances):
            self.by_speaker[utterance.speaker].append(index)
        everything = range(len(speech))
        self.short = [index for index in everything if speech.seconds[index] <= _SHORT_SECONDS] or everything

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        rng, size = random.Random(derive_seed(self.speech.seed, "windows", *key)), self.windows.batch_size
        clips, texts = zip(*(self._window(rng) for _ in range(size)), strict=True)
        lengths = list(map(len, clips))
        # A GPU plans its FFTs anew for each width, so there are few.
        audio = torch.zeros(size, min(self._samples, -(-max(lengths) // SAMPLE_RATE) * SAMPLE_RATE))
        for row, clip in zip(audio, clips, strict=True):
            row[: len(clip)] = clip
        ids = [f"{key[0]}-{key[1]}-{row}" for row in range(size)]
        return Batch(ids, audio, torch.tensor(lengths), [(text,) for text in texts])

    @property
    def _samples(self) -> int:
        return round(self.windows.seconds * SAMPLE_RATE)

    def _window(self, rng: random.Random) -> tuple[Tensor, str]:
        chosen = [rng.choice(self.short)] if rng.random() < self.windows.short_share else self._packed(rng)
        parts = []
        for index in chosen:
            pause = torch.zeros(round(rng.uniform(0, _LONGEST_PAUSE) * SAMPLE_RATE))
            parts += [self.augmentation.apply(self.speech.clip(index), rng), pause]
        audio = torch.cat(parts[:-1])[: self._samples]
        if rng.random() < self.windows.reversed_share:
            return audio.flip(0), ""
        texts = (self.texts[self.speech.utterances[index].id] for index in chosen)
        return audio, " ".join(text for text in texts if not getattr(text, "reached_cap", False))

    def _packed(self, rng: random.Random) -> list[int]:
        seconds, chosen = self.speech.seconds, [rng.randrange(len(self.speech))]
        others = self.by_speaker[self.speech.utterances[chosen[0]].speaker]
        room = rng.uniform(_LEAST_FILL, 1) * self.windows.seconds - seconds[chosen[0]]
        for index in rng.choices(others, k=_TRIES):
            if index not in chosen and seconds[index] + _LONGEST_PAUSE <= room:
                chosen, room = [*chosen, index], room - seconds[index] - _LONGEST_PAUSE
        return chosen
