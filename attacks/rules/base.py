"""What the loop and an update rule tell each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from mishear.attacks.threats import Threat


class Run(NamedTuple):
    threat: Threat
    steps: int
    generators: Sequence[torch.Generator]  # one for each utterance


class Iterate(NamedTuple):
    delta: Tensor
    gain: Tensor
    gradient: Tensor
    succeeded: Tensor  # per utterance, whether this delta is the best so far whose 16-bit audio says the target
    promising: list[bool] | None = None  # whether the gradient's own pass heard the target


Update = Callable[[Iterate], Tensor]  # to the next delta, before projection


class UpdateRule(ABC):
    needs_gradient: ClassVar[bool] = True
    step_size: float

    @abstractmethod
    def begin(self, run: Run) -> Update:
        """The update for one batch. A rule with momentum or a schedule keeps that state in what it returns."""
