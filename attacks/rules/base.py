"""What the loop and an update rule tell each other."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from mishear.attacks.threats import Threat


class Run(NamedTuple):
    """What stays the same while one batch is attacked."""

    threat: Threat
    steps: int
    generators: Sequence[torch.Generator]  # one for each utterance


class Iterate(NamedTuple):
    """One step's perturbation `delta`, its `gain` of shape (batch,), and that gain's gradient in the shape of delta."""

    delta: Tensor
    gain: Tensor
    gradient: Tensor
    succeeded: Tensor  # per utterance, whether this delta is the best so far whose 16-bit audio says the target
    promising: list[bool] | None = None  # whether the gradient's own pass heard the target


Update = Callable[[Iterate], Tensor]  # to the next delta, before projection


class UpdateRule(ABC):
    """Says how to get from one perturbation to the next. The loop then projects that into the budget."""

    needs_gradient: ClassVar[bool] = True
    step_size: float

    @abstractmethod
    def begin(self, run: Run) -> Update:
        """Return the update for one batch. A rule with momentum or a schedule keeps that state in what it returns."""


@dataclass(frozen=True)
class StatefulRule(UpdateRule):
    """A rule that is written as a loop over the iterates, so that its state is that loop's local variables."""

    step_size: float

    def begin(self, run: Run) -> Update:
        pending: list[Iterate] = []
        deltas = self.search(run, iter(pending.pop, None))

        def update(now: Iterate) -> Tensor:
            pending.append(now)
            return next(deltas)

        return update

    @abstractmethod
    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        """Yield exactly one next delta for each of the iterates."""


def cosine_decay(step: int, steps: int) -> float:
    """Return a share that falls from 1 at the first step to 0 after the last, slowly at both ends."""
    return (1 + math.cos(math.pi * step / steps)) / 2


def with_progress(
    iterates: Iterator[Iterate], patience: int, progress: float
) -> Iterator[tuple[Iterate, Tensor, Tensor | None]]:
    """Yield each iterate, each utterance's loss as a share of its first, and which utterances have stalled.

    Stalls are checked every `patience` steps, and are None in between. An utterance has stalled if its best loss is
    above `progress` times that of the last check. A success starts both anew. The gain must be minus a positive loss.
    """
    for step, now in enumerate(iterates):
        if step == 0:
            first_loss = -now.gain
            best_loss = best_at_check = torch.full_like(first_loss, torch.inf)
        best_loss = torch.fmin(best_loss, -now.gain).masked_fill(now.succeeded, torch.inf)
        best_at_check, stalled = best_at_check.masked_fill(now.succeeded, torch.inf), None
        if step % patience == 0:
            stalled, best_at_check = best_loss > progress * best_at_check, best_loss
        yield now, -now.gain / first_loss, stalled
