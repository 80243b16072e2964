"""The second stage of Qin et al. (2019): keep the target, and move the change under the masking threshold."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.costs import mask_excess
from mishear.attacks.rules.ascent import AdamDirection
from mishear.attacks.rules.base import Iterate, Run, Update, UpdateRule
from mishear.core.signals import per_utterance, row_norms

_FIRST_WEIGHT, _ON_SUCCESS, _ON_FAILURE = 0.2, 1.2, 0.8
_STEPS_PER_CHANGE = 4
_HEAVIEST = 1e6  # times the first weight; a change that is wholly masked would raise it until it overflows
_BETAS = (0.9, 0.99)


@dataclass(frozen=True)
class QinRule(UpdateRule):
    """Adam on the gain, less a weight times the excess over the threshold.

    `step_size` is the first learning rate, as a share of the first stage's peak change. The first weight is relative
    too, to the sizes of the two gradients, so that both suit any model and level.
    """

    step_size: float

    def begin(self, run: Run) -> Update:
        return _Search(self.step_size, run).update


class _Search:
    def __init__(self, step_size: float, run: Run) -> None:
        self.step_size, self.threat, self.steps, self.step = step_size, run.threat, run.steps, 0
        self.excess = mask_excess(run.threat.clean)
        self.direction = AdamDirection(run.threat.zero(), _BETAS)

    def update(self, now: Iterate) -> Tensor:
        with torch.enable_grad():
            delta = now.delta.detach().requires_grad_()
            excess = self.excess(self.threat.to_audio(delta).samples - self.threat.clean.samples)
            (of_excess,) = torch.autograd.grad(excess.sum(), delta)
        if self.step == 0:
            norms = row_norms(of_excess)
            self.weight = _FIRST_WEIGHT * row_norms(now.gradient) / torch.where(norms > 0, norms, 1.0)
            self.limits = self.weight / _HEAVIEST, self.weight * _HEAVIEST
            self.rate = self.step_size * per_utterance(self.threat.peaks_in_units(now.delta), delta) * self.threat.unit
        elif self.step % _STEPS_PER_CHANGE == 0:
            says_target = now.succeeded | now.succeeded.new_tensor(now.promising)
            self.weight = (self.weight * torch.where(says_target, _ON_SUCCESS, _ON_FAILURE)).clamp(*self.limits)
        rate = self.rate * (1 - self.step / self.steps)
        self.step += 1
        return now.delta + rate * self.direction(now.gradient - per_utterance(self.weight, delta) * of_excess)
