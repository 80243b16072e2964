"""Steepest ascent along a running mean of normalised gradients, after Dong et al. (2018)."""

import math
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, Update, UpdateRule
from mishear.core.signals import per_utterance

_LAST_STEP_SHARE = 0.01  # of the first


@dataclass(frozen=True)
class MomentumRule(UpdateRule):
    """`step_size` is the first step, as a share of the budget. Later steps shorten along a cosine."""

    step_size: float
    decay: float = 0.8

    def begin(self, run: Run) -> Update:
        threat, steps = run.threat, count()
        direction = threat.zero()

        def update(now: Iterate) -> Tensor:
            # What a whole step would gain is the gradient's size in the threat's own norm.
            sizes = (now.gradient * threat.steepest_step(now.gradient)).flatten(1).sum(dim=1)
            direction.mul_(self.decay).add_(now.gradient / per_utterance(torch.where(sizes > 0, sizes, 1.0), direction))
            share = _LAST_STEP_SHARE + (1 + math.cos(math.pi * next(steps) / run.steps)) / 2
            return now.delta + self.step_size * share * threat.steepest_step(direction)

        return update
