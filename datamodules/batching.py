"""Batches of clips of similar length, so that little time goes on padding."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch.utils.data import Sampler

from mishear.core.errors import check_number
from mishear.core.seeding import derive_seed

_LENGTH_JITTER = 0.15
_SHORTEST_SHARE = 0.6  # of a batch's longest clip; without it a small set is one batch, half of it padding


@dataclass(frozen=True)
class Loader:
    """How utterances are batched.

    Args:
        batch_size: The most utterances in a batch.
        batch_seconds: The most padded audio in a batch, which bounds its memory.
        workers: Processes that read audio; 0 reads it in the main one.
    """

    batch_size: int = 32
    batch_seconds: float = 120.0
    workers: int = 0

    def __post_init__(self) -> None:
        check_number("loader.batch_size", self.batch_size, at_least=1)
        check_number("loader.batch_seconds", self.batch_seconds, above=0)
        check_number("loader.workers", self.workers, at_least=0)


class BatchKey(NamedTuple):
    indices: list[int]
    epoch: int


class LengthBatches(Sampler[BatchKey]):
    """Longest first, so that a lack of memory shows at once; or, given a seed, in a new mix and order each epoch."""

    def __init__(self, seconds: Sequence[float], loader: Loader, shuffle_seed: int | None = None) -> None:
        self.seconds = seconds
        self.shuffle_seed = shuffle_seed
        self.epoch = 0
        # The cuts are fixed once, so every epoch has the same number of steps.
        ordered = sorted(seconds, reverse=True)
        self.cuts: list[slice] = []
        start = 0
        while start < len(ordered):
            size = max(1, min(loader.batch_size, int(loader.batch_seconds / ordered[start])))
            size = sum(length >= _SHORTEST_SHARE * ordered[start] for length in ordered[start : start + size])
            self.cuts.append(slice(start, start + size))
            start += size

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.cuts)

    def __iter__(self) -> Iterator[BatchKey]:
        lengths, cuts = self.seconds, self.cuts
        if self.shuffle_seed is not None:
            rng = random.Random(derive_seed(self.shuffle_seed, "order", self.epoch))
            lengths = [length * (1 + rng.uniform(-_LENGTH_JITTER, _LENGTH_JITTER) / 2) for length in lengths]
            cuts = rng.sample(cuts, len(cuts))
        order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
        return (BatchKey(order[cut], self.epoch) for cut in cuts)
