"""How the perturbation moves from one iterate to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from mishear.attacks.threats import Threat

_ADAM_BETAS = (0.9, 0.999)
_ADAM_EPSILON = 1e-8


class Iterate(NamedTuple):
    delta: Tensor
    gain: Tensor
    gradient: Tensor
    succeeded: Tensor  # per utterance, whether the 16-bit audio of this delta says the target


Update = Callable[[Iterate], Tensor]  # to the next delta, before projection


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
        return lambda now: now.delta + self.step_size * threat.steepest_step(now.gradient)


@dataclass(frozen=True)
class Adam(UpdateRule):
    """With PyTorch's defaults, as in the thesis. `step_size` is the learning rate, in the units of eps."""

    step_size: float

    def begin(self, threat: Threat) -> Update:
        mean, square, count = threat.zero(), threat.zero(), 0

        def update(now: Iterate) -> Tensor:
            nonlocal count
            count += 1
            first = mean.lerp_(now.gradient, 1 - _ADAM_BETAS[0]) / (1 - _ADAM_BETAS[0] ** count)
            second = square.lerp_(now.gradient.square(), 1 - _ADAM_BETAS[1]) / (1 - _ADAM_BETAS[1] ** count)
            return now.delta + self.step_size * threat.unit * first / (second.sqrt() + _ADAM_EPSILON)

        return update
