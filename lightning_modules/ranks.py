"""The processes of one run. They talk over gloo whatever their device, so that a GPU never waits for a flag."""

import functools
import time
from datetime import timedelta
from typing import Any, NamedTuple

from pytorch_lightning import Trainer
from torch import distributed

_LONGEST_WAIT = timedelta(days=30)  # for a download, or for another's share of an evaluation
_POLL_SECONDS = 0.02


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1

    @classmethod
    def of(cls, trainer: Trainer) -> "Ranks":
        return cls(trainer.global_rank, trainer.world_size)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def wait(self) -> None:
        if self.size > 1:
            arrival = distributed.barrier(_group(distributed.group.WORLD), async_op=True)
            while not arrival.is_completed():  # Python handles no signal during a blocking wait
                time.sleep(_POLL_SECONDS)
            arrival.wait()

    def gathered[T](self, value: T) -> list[T]:
        """Every process's value, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, _group(distributed.group.WORLD))
        return values


@functools.lru_cache(maxsize=1)
def _group(_world: object) -> Any:
    return distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)
