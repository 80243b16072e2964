"""Going on when a batch does not fit in the device's memory."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mishear.core.batch import Batch, Transcripts
from mishear.core.signals import Signal, select_rows

Loss = Callable[[Signal, Sequence[Transcripts]], Tensor]

log = logging.getLogger(__name__)


def in_parts[T](work: Callable[[Batch], T], batch: Batch) -> list[T]:
    """The result for the whole batch, or else for its halves, their halves and so on, in order."""
    size = len(batch.ids)
    try:
        return [work(batch)]
    except torch.OutOfMemoryError:
        if size == 1:
            raise
    # Out here the exception is gone, and with it the tensors that its frames held.
    announce_split()
    halves = range(size // 2), range(size // 2, size)
    return [result for rows in halves for result in in_parts(work, batch.select(rows))]


def rows_beside_gradients(attacked_together: Iterable[int]) -> int:
    """Half of what the attack could hold leaves room for the weights' gradients."""
    return max(1, min(attacked_together) // 2)


def row_groups(rows: int, at_once: int) -> list[list[int]]:
    return [group.tolist() for group in torch.arange(rows).split(at_once)]


def recomputed_in_parts(loss: Loss, rows_at_once: int, signal: Signal, texts: Sequence[Transcripts]) -> Tensor:
    """Keeps no activations: the backward pass runs each part again, so one part's are in memory at a time."""
    parts = row_groups(len(texts), rows_at_once)
    inputs = [(select_rows(signal, rows), [texts[row] for row in rows]) for rows in parts]
    return torch.cat([checkpoint(loss, *part, use_reentrant=False) for part in inputs])


@functools.cache
def announce_split() -> None:
    log.warning("A batch did not fit in memory, so such batches are split. A lower --loader.batch_seconds is faster.")
