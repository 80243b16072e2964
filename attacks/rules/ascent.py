"""Plain gradient rules."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Run, Update, UpdateRule

_ADAM_BETAS = (0.9, 0.999)  # PyTorch's defaults, as is the epsilon
_ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class SteepestAscent(UpdateRule):
    """PGD's and FGSM's rule. `step_size` is a share of the budget, so the step follows eps."""

    step_size: float

    def begin(self, run: Run) -> Update:
        return lambda now: now.delta + self.step_size * run.threat.steepest_step(now.gradient)


@dataclass(frozen=True)
class AdamRule(UpdateRule):
    """Adam, as in Trinh's thesis. `step_size` is the learning rate, in the units of eps."""

    step_size: float

    def begin(self, run: Run) -> Update:
        direction = AdamDirection(run.threat.zero())
        return lambda now: now.delta + self.step_size * run.threat.unit * direction(now.gradient)


class AdamDirection:
    """Turns each gradient in a sequence into Adam's step at a learning rate of 1, in the shape of `like`."""

    def __init__(self, like: Tensor, betas: tuple[float, float] = _ADAM_BETAS) -> None:
        self.mean, self.square, self.count, self.betas = torch.zeros_like(like), torch.zeros_like(like), 0, betas

    def __call__(self, gradient: Tensor) -> Tensor:
        self.count += 1
        first = self.mean.lerp_(gradient, 1 - self.betas[0]) / (1 - self.betas[0] ** self.count)
        second = self.square.lerp_(gradient.square(), 1 - self.betas[1]) / (1 - self.betas[1] ** self.count)
        return first / (second.sqrt() + _ADAM_EPSILON)
