"""How the perturbation moves from one iterate to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from mishear.attacks.threats import Threat

# (delta, gain per utterance, gradient) -> the next delta, before projection
Update = Callable[[Tensor, Tensor, Tensor], Tensor]


class UpdateRule(ABC):
    step_size: float

    @abstractmethod
    def begin(self, threat: Threat) -> Update:
        """The update for one batch. A rule with momentum or a schedule keeps that state in what it returns."""


@dataclass(frozen=True)
class SteepestAscent(UpdateRule):
    """PGD's and FGSM's rule. `step_size` is a share of the budget, so the step follows eps."""

    step_size: float

    def begin(self, threat: Threat) -> Update:
        return lambda delta, _, gradient: delta + self.step_size * threat.steepest_step(gradient)
