"""Carlini and Wagner's (2018) rule: Adam inside a bound on each element, which every success tightens."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mishear.attacks.rules.ascent import AdamDirection
from mishear.attacks.rules.base import Iterate, Run, StatefulRule, with_progress
from mishear.core.signals import per_utterance, with_norms

_START = 0.025  # the first bound, as a share of the clean peak
_SHRINK = 0.8  # the bound after a success, as a share of that change's peak
_PATIENCE = 30  # steps between two checks for a stall
_PROGRESS = 0.85  # the share of its best loss that a check must find, or the search has stalled
_SLOWDOWN, _SLOWEST = 0.6, 0.4  # the factor on the step at each stall, and the least that they come to together
_SHORTEST = 0.1  # the least factor on the step for a loss that has fallen
_BETAS = (0.9, 0.99)  # Adam's decays of the gradient's mean and of its square


class CarliniWagnerRule(StatefulRule):
    """`step_size` is the learning rate as a share of the bound, so that it suits a clip of any level.

    Steps shorten as the loss falls, and at a stall. If they stall again before any success, the bound widens.
    """

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        threat, adam = run.threat, AdamDirection(run.threat.zero(), _BETAS)
        widest = threat.peaks_in_units(threat.project(threat.unit * 1e9))
        bound = torch.minimum(_START * threat.clean_peaks.clamp_min(1e-3), widest)
        pace, ever_succeeded = torch.ones_like(bound), torch.zeros_like(bound, dtype=torch.bool)
        for now, loss_share, stalled in with_progress(iterates, _PATIENCE, _PROGRESS):
            bound = torch.where(now.succeeded, _SHRINK * threat.peaks_in_units(now.delta), bound)
            ever_succeeded |= now.succeeded
            if stalled is not None:
                bound = torch.where(stalled & ~ever_succeeded & (pace < 1), bound / _SHRINK, bound).minimum(widest)
                pace = torch.where(stalled, pace * _SLOWDOWN, pace).clamp_min(_SLOWEST)
            limit = per_utterance(bound, now.delta) * threat.unit
            direction = adam(with_norms(now.gradient, torch.ones_like(bound)))
            share = pace * loss_share.sqrt().nan_to_num(1.0).clamp(_SHORTEST, 1.0)
            yield (now.delta + self.step_size * per_utterance(share, limit) * limit * direction).clamp(-limit, limit)
