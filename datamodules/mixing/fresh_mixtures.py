"""Training data for a separator: new mixtures at every step, made of single speakers' utterances."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft  # it keeps its plans, and PyTorch's FFT took three times as long at these lengths
from torch import Tensor
from torch.utils.data import Dataset

from mishear.core.batch import Batch
from mishear.core.errors import Bounded, InputError, bounded
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.batching import EpochSampler, Shard
from mishear.datamodules.clips import Audio, read_clip
from mishear.datamodules.corpus import Utterance
from mishear.datamodules.mixing.pairing import random_level
from mishear.run_files.training_state import Position

_CACHED_SAMPLES = 2**30  # 18 hours in 2 GB; decoding would otherwise take a third of a step
_SPEED_STEPS = 64  # speeds are multiples of 1/64, which keeps the FFT lengths easy
_EQUALIZER_KNOTS = 9
_SHORTEST_SHARE = 1 / 3
_LEVEL_FLOOR = 1e-4


@dataclass(frozen=True)
class MixingConfig(Bounded, prefix="mixing."):
    """How training mixtures are made.

    Args:
        seconds: The length of a mixture.
        batch_size: Mixtures in a step.
        steps_per_epoch: Steps between two validations and saves.
        speed: The largest change of a voice's speed and pitch, as a share.
        equalizer_db: The largest boost or cut of each voice's own random filter.
        partial_share: The share of mixtures in which one voice starts late or stops early.
    """

    seconds: float = bounded(4.08, at_least=0.1, at_most=600)
    batch_size: int = bounded(10, at_least=1)
    steps_per_epoch: int = bounded(500, at_least=1)
    speed: float = bounded(0.22, at_least=0, at_most=0.5)
    equalizer_db: float = bounded(6.0, at_least=0, at_most=60)
    partial_share: float = bounded(0.3, at_least=0, at_most=1)


class EpochSteps(EpochSampler[tuple[int, int]]):
    """The (epoch, step) of each batch of fresh mixtures. No two processes get the same one."""

    def __init__(self, steps: int, shard: Shard, start: Position) -> None:
        super().__init__(shard, start)
        self.steps = steps

    def whole_epoch(self) -> list[tuple[int, int]]:
        return [(self.epoch, step * self.num_replicas + self.rank) for step in range(self.steps)]


class FreshMixtures(Dataset[Batch]):
    """A batch for each (epoch, step), which depends on those and the seed alone."""

    def __init__(self, utterances: Sequence[Utterance], speakers: int, mixing: MixingConfig, seed: int) -> None:
        by_voice = defaultdict(list)
        for utterance in utterances:
            by_voice[utterance.voice].append(utterance.audio)
        if len(by_voice) < speakers:
            raise InputError(f"a mixture needs {speakers} speakers, and the training data has {len(by_voice)}")
        self.voices = list(by_voice.values())
        # With equal shares a speaker's only clip is learned by heart; with shares by size, rare voices are drowned.
        self.shares = [len(paths) ** 0.5 for paths in self.voices]
        self.speakers = speakers
        self.mixing = mixing
        self.seed = seed
        self.length = round(mixing.seconds * SAMPLE_RATE)
        self._cache: dict[Audio, Tensor] = {}
        self._room = _CACHED_SAMPLES

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        rng, size = random.Random(derive_seed(self.seed, "mixtures", *key)), self.mixing.batch_size
        sources = torch.empty(size, self.speakers, self.length, dtype=torch.float32)
        for row in sources.numpy():
            self._fill(row, rng)
        ids = [f"{key[0]}-{key[1]}-{row}" for row in range(size)]
        return Batch(ids, sources.sum(dim=1), torch.full((size,), self.length), [()] * size, sources)

    def _fill(self, sources: np.ndarray, rng: random.Random) -> None:
        for source, paths in zip(sources, self._voices(rng), strict=True):
            source[:] = self._excerpt(self._clip(rng.choice(paths)), rng)
        if rng.random() < self.mixing.partial_share:
            silent = rng.randint(1, int((1 - _SHORTEST_SHARE) * self.length))
            start = rng.choice([0, self.length - silent])
            sources[0, start : start + silent] = 0

    def _voices(self, rng: random.Random) -> list[list[Audio]]:
        """Different ones, each by its share: the first to arrive in a race of exponential waiting times."""
        first = sorted(range(len(self.voices)), key=lambda voice: rng.expovariate(self.shares[voice]))
        return [self.voices[voice] for voice in first[: self.speakers]]

    def _excerpt(self, clip: Tensor, rng: random.Random) -> np.ndarray:
        """A random stretch at a random speed, colour and level. One FFT does both the speed and the colour."""
        unit = -(-self.length // (16 * _SPEED_STEPS)) * 16
        taken = unit * round(_SPEED_STEPS * (1 + rng.uniform(-self.mixing.speed, self.mixing.speed)))
        start = rng.randint(0, max(0, len(clip) - taken))
        excerpt = clip[start : start + taken].float().numpy()
        spectrum = fft.rfft(excerpt, taken)
        knots = [10 ** (rng.uniform(-1, 1) * self.mixing.equalizer_db / 20) for _ in range(_EQUALIZER_KNOTS)]
        curve = np.interp(np.arange(len(spectrum), dtype=float), np.linspace(0, len(spectrum) - 1, len(knots)), knots)
        changed = fft.irfft(spectrum * curve.astype(np.float32), unit * _SPEED_STEPS)[: self.length]
        spoken = min(self.length, len(excerpt) * unit * _SPEED_STEPS / taken)
        return changed * (random_level(rng) / max(math.sqrt(np.square(changed).sum() / spoken), _LEVEL_FLOOR))

    def _clip(self, path: Audio) -> Tensor:
        if path in self._cache:
            return self._cache[path]
        clip = read_clip(path).half()
        if len(clip) <= self._room:
            self._cache[path], self._room = clip, self._room - len(clip)
        return clip
