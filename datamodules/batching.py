"""Batches of clips of similar length, so that little time goes on padding."""

import heapq
import random
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from torch.utils.data import DistributedSampler

from mishear.core.errors import Bounded, InputError, bounded
from mishear.core.seeding import derive_seed
from mishear.run_files.training_state import START, Position

_USUAL_SIZE, _USUAL_SECONDS = 32, 120.0
_LENGTH_JITTER = 0.15
_SHORTEST_SHARE = 0.6  # of a batch's longest clip; without it a small set is one batch, half of it padding


@dataclass(frozen=True)
class LoaderConfig(Bounded, prefix="loader."):
    """How utterances are batched, on each device.

    Args:
        batch_size: The most utterances in a batch. If unset, 32, and up to 128 in scoring on a GPU.
        batch_seconds: The most padded audio in a batch, which bounds its memory. If unset, 120, or up to 480 likewise.
        workers: Processes that read audio; 0 reads it in the main one. If unset, up to 4 on a GPU.
    """

    batch_size: int | None = bounded(None, at_least=1)
    batch_seconds: float | None = bounded(None, above=0)
    workers: int | None = bounded(None, at_least=0)

    def limits(self, times_usual: int = 1) -> tuple[int, float]:
        """Return the most utterances and seconds in a batch. An unset one is a multiple of the usual."""
        return self.batch_size or times_usual * _USUAL_SIZE, self.batch_seconds or times_usual * _USUAL_SECONDS


class BatchKey(NamedTuple):
    """The utterances of one batch, and the epoch that seeds their augmentation."""

    indices: list[int]
    epoch: int


class Shard(NamedTuple):
    """One process among those that share the data."""

    rank: int = 0
    processes: int = 1


ALONE = Shard()


class EpochSampler[T](DistributedSampler[T]):
    """One process's batches, in an order that depends on the epoch alone, so that a run can go on from any position.

    It is a DistributedSampler only so that Lightning does not share its batches out a second time.
    """

    def __init__(self, shard: Shard, start: Position = START) -> None:
        super().__init__((), shard.processes, shard.rank, shuffle=False)  # type: ignore[arg-type]
        self.start, self.epoch = start, start.epoch

    def __len__(self) -> int:
        return len(self.whole_epoch())

    def __iter__(self) -> Iterator[T]:
        return iter(self.whole_epoch()[self.start.batches if self.epoch == self.start.epoch else 0 :])

    def whole_epoch(self) -> list[T]:
        """Return the keys of this epoch's batches."""
        raise NotImplementedError


class FixedBatches(EpochSampler[BatchKey]):
    """The `scoring_batches`, in every epoch, without those whose clips are all among the indices in `finished`."""

    def __init__(self, seconds: Sequence[float], loader: LoaderConfig, shard: Shard, finished: Set[int]) -> None:
        super().__init__(shard)
        self.keys = [key for key in scoring_batches(seconds, loader, shard) if not finished >= set(key.indices)]

    def whole_epoch(self) -> list[BatchKey]:
        # Lightning would skip the hooks of a process without a batch, and the others would wait for it.
        return self.keys or [BatchKey([], 0)]


class ShuffledBatches(EpochSampler[BatchKey]):
    """A new mix and order each epoch. At each step, all processes get clips of about the same length."""

    def __init__(
        self, seconds: Sequence[float], loader: LoaderConfig, seed: int, shard: Shard = ALONE, start: Position = START
    ) -> None:
        super().__init__(shard, start)
        if len(seconds) < shard.processes:
            raise InputError(f"{len(seconds)} training utterance(s) cannot occupy {shard.processes} devices")
        self.seconds, self.seed = seconds, seed
        # The cuts are fixed once, so every epoch has the same number of steps.
        self.cuts = _cuts(sorted(seconds, reverse=True), loader, shard.processes)

    def __len__(self) -> int:
        return len(self.cuts)

    def whole_epoch(self) -> list[BatchKey]:
        rng, processes = random.Random(derive_seed(self.seed, "order", self.epoch)), self.num_replicas
        order = _longest_first([s * (1 + rng.uniform(-_LENGTH_JITTER, _LENGTH_JITTER) / 2) for s in self.seconds])
        return [
            BatchKey(order[cut][(self.rank + step) % processes :: processes], self.epoch)
            for step, cut in enumerate(rng.sample(self.cuts, len(self.cuts)))
        ]


def scoring_batches(seconds: Sequence[float], loader: LoaderConfig, shard: Shard = ALONE) -> list[BatchKey]:
    """Return the longest first, so a lack of memory shows at once. A clip goes to the process with the least audio."""
    loads, own = [(0.0, rank) for rank in range(shard.processes)], []
    for index in _longest_first(seconds):
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + seconds[index], rank))
        own += [index] * (rank == shard.rank)
    return [BatchKey(own[cut], 0) for cut in _cuts([seconds[index] for index in own], loader)]


def _longest_first(seconds: Sequence[float]) -> list[int]:
    return sorted(range(len(seconds)), key=seconds.__getitem__, reverse=True)


def _cuts(ordered: Sequence[float], loader: LoaderConfig, processes: int = 1) -> list[slice]:
    """Each cut holds a batch for every process, and none is left without a clip."""
    cuts, start, (most, seconds) = [], 0, loader.limits()
    while start < len(ordered):
        size = processes * max(1, min(most, int(seconds / ordered[start])))
        size = sum(length >= _SHORTEST_SHARE * ordered[start] for length in ordered[start : start + size])
        end = start + processes * max(1, size // processes)
        cuts.append(slice(start, end if len(ordered) - end >= processes else len(ordered)))
        start = cuts[-1].stop
    return cuts
