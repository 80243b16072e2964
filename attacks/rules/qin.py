"""The second stage of Qin et al. (2019): keep the target, and move the change under the masking threshold."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.costs import mask_excess
from mishear.attacks.rules.ascent import AdamDirection
from mishear.attacks.rules.base import Iterate, Run, Update, UpdateRule
from mishear.core.signals import per_utterance, row_norms

_FIRST_WEIGHT, _ON_SUCCESS, _ON_FAILURE = 0.05, 1.2, 0.8
_WEIGHT_RANGE = (1e-6, 1e6)
_STEPS_PER_CHANGE = 5
_BETAS = (0.9, 0.99)


@dataclass(frozen=True)
class Qin(UpdateRule):
    """Adam on the gain, less a weight times the excess over the threshold relative to the first stage's.

    `step_size` is the learning rate, as a share of the first stage's peak change.
    """

    step_size: float

    def begin(self, run: Run) -> Update:
        return _Search(self.step_size, run).update


class _Search:
    def __init__(self, step_size: float, run: Run) -> None:
        self.step_size, self.threat, self.step = step_size, run.threat, 0
        self.excess = mask_excess(run.threat.clean)
        self.direction = AdamDirection(run.threat.zero(), _BETAS)

    def update(self, now: Iterate) -> Tensor:
        with torch.enable_grad():
            delta = now.delta.detach().requires_grad_()
            excess = self.excess(self.threat.to_audio(delta).samples - self.threat.clean.samples)
            (of_excess,) = torch.autograd.grad(excess.sum(), delta)
        if self.step == 0:
            self.weight = _FIRST_WEIGHT * row_norms(now.gradient) / row_norms(of_excess).clamp_min(1e-20)
            self.rate = self.step_size * per_utterance(self.threat.peaks_in_units(now.delta), delta) * self.threat.unit
        elif self.step % _STEPS_PER_CHANGE == 0:
            says_target = now.succeeded | now.succeeded.new_tensor(now.promising)
            self.weight = self.weight * torch.where(says_target, _ON_SUCCESS, _ON_FAILURE)
        self.step += 1
        return now.delta + self.rate * self.direction(now.gradient - per_utterance(self.weight, delta) * of_excess)
