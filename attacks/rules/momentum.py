"""Steepest ascent along a running mean of normalised gradients, after Dong et al. (2018)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, StatefulRule, cosine_decay
from mishear.attacks.rules.spectral import SpectralRule
from mishear.attacks.threats import Snr, Threat
from mishear.attacks.threats.base import Box
from mishear.core.signals import per_utterance

_LAST_STEP_SHARE = 0.01  # of the first
_BALL_STEP = 0.3  # of a box's step: in a box each element stops at its own edge, where in a ball a step turns them all


@dataclass(frozen=True)
class MomentumRule(StatefulRule):
    """`step_size` is the first step, as a share of the budget. Later steps shorten along a cosine."""

    decay: float = 0.8  # of the running mean, at each step

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        threat, direction = run.threat, run.threat.zero()
        for step, now in enumerate(iterates):
            # What a whole step would gain is the gradient's size in the threat's own norm.
            sizes = (now.gradient * threat.steepest_step(now.gradient)).flatten(1).sum(dim=1)
            direction.mul_(self.decay).add_(now.gradient / per_utterance(torch.where(sizes > 0, sizes, 1.0), direction))
            share = _LAST_STEP_SHARE + cosine_decay(step, run.steps)
            yield now.delta + self.step_size * share * threat.steepest_step(direction)


def momentum_rule(threat: type[Threat], step_size: float, decay: float) -> StatefulRule:
    """Return the rule whose first step is `step_size` of a box, or what suits a ball in its place."""
    if issubclass(threat, Box):
        return MomentumRule(step_size, decay)
    return (SpectralRule if issubclass(threat, Snr) else MomentumRule)(_BALL_STEP * step_size, decay)
