"""Going on when a batch does not fit in the device's memory."""

import functools
import logging
from collections.abc import Callable
from typing import TypeVar

import torch

from mishear.core.batch import Batch

T = TypeVar("T")

log = logging.getLogger(__name__)


def in_parts(work: Callable[[Batch], T], batch: Batch) -> list[T]:
    """The result for the whole batch, or else for its halves, their halves and so on, in order."""
    size = len(batch.ids)
    try:
        return [work(batch)]
    except torch.OutOfMemoryError:
        if size == 1:
            raise
    # Out here the exception is gone, and with it the tensors that its frames held.
    _announce()
    halves = range(size // 2), range(size // 2, size)
    return [result for rows in halves for result in in_parts(work, batch.select(rows))]


@functools.cache
def _announce() -> None:
    log.warning("A batch did not fit in memory, so such batches are split. A lower --loader.batch_seconds is faster.")
