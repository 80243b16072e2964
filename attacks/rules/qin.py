"""The second stage of Qin et al. (2019): keep the target, and move the change under the masking threshold."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mishear.attacks.costs import mask_excess
from mishear.attacks.rules.ascent import AdamDirection
from mishear.attacks.rules.base import Iterate, Run, StatefulRule
from mishear.core.signals import per_utterance, row_norms

_FIRST_WEIGHT, _ON_SUCCESS, _ON_FAILURE = 0.2, 1.2, 0.8  # the excess's weight, and the paper's factors on it
_STEPS_PER_CHANGE = 4  # of that weight
_HEAVIEST = 1e6  # times the first weight; a change that is wholly masked would raise it until it overflows
_BETAS = (0.9, 0.99)  # Adam's decays of the gradient's mean and of its square


class QinRule(StatefulRule):
    """Adam on the gain, less a weight times the excess over the threshold.

    `step_size` is the first learning rate, as a share of the first stage's peak change. The first weight is relative
    too, to the sizes of the two gradients, so that both suit any model and level.
    """

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        threat, measure_excess = run.threat, mask_excess(run.threat.clean)
        adam = AdamDirection(threat.zero(), _BETAS)
        for step, now in enumerate(iterates):
            with torch.enable_grad():
                delta = now.delta.detach().requires_grad_()
                excess = measure_excess(threat.to_audio(delta).samples - threat.clean.samples)
                (of_excess,) = torch.autograd.grad(excess.sum(), delta)
            if step == 0:
                norms = row_norms(of_excess)
                weight = _FIRST_WEIGHT * row_norms(now.gradient) / torch.where(norms > 0, norms, 1.0)
                limits = weight / _HEAVIEST, weight * _HEAVIEST
                first_rate = self.step_size * per_utterance(threat.peaks_in_units(now.delta), delta) * threat.unit
            elif step % _STEPS_PER_CHANGE == 0:
                says_target = now.succeeded | now.succeeded.new_tensor(now.promising)
                weight = (weight * torch.where(says_target, _ON_SUCCESS, _ON_FAILURE)).clamp(*limits)
            direction = adam(now.gradient - per_utterance(weight, delta) * of_excess)
            yield now.delta + first_rate * (1 - step / run.steps) * direction
