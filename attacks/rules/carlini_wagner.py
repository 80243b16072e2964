"""Carlini and Wagner's (2018) rule: Adam inside a bound on each element, which every success tightens."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.ascent import AdamDirection
from mishear.attacks.rules.base import Iterate, Run, Update, UpdateRule
from mishear.attacks.threats import Threat
from mishear.core.signals import per_utterance, with_norms

_START = 0.025  # of the clean peak
_SHRINK = 0.8
_PATIENCE = 30  # steps between two looks at the loss
_PROGRESS = 0.85  # the share of its best loss that a look must find, or the search has stalled
_SLOWDOWN, _SLOWEST, _SHORTEST = 0.6, 0.4, 0.1
_BETAS = (0.9, 0.99)


@dataclass(frozen=True)
class CarliniWagnerRule(UpdateRule):
    """`step_size` is the learning rate as a share of the bound, so that it suits a clip of any level.

    Steps shorten as the loss falls, and at a stall. If they stall again before any success, the bound widens.
    """

    step_size: float

    def begin(self, run: Run) -> Update:
        return _Search(self.step_size, run.threat).update


class _Search:
    def __init__(self, step_size: float, threat: Threat) -> None:
        self.step_size, self.threat, self.step = step_size, threat, 0
        self.direction = AdamDirection(threat.zero(), _BETAS)
        self.widest = threat.peaks_in_units(threat.project(threat.unit * 1e9))
        self.bound = torch.minimum(_START * threat.peaks_in_units(threat.center).clamp_min(1e-3), self.widest)
        self.pace, self.ever_succeeded = torch.ones_like(self.bound), torch.zeros_like(self.bound, dtype=torch.bool)
        self.best_loss = self.loss_at_last_look = torch.full_like(self.bound, torch.inf)

    def update(self, now: Iterate) -> Tensor:
        self.bound = torch.where(now.succeeded, _SHRINK * self.threat.peaks_in_units(now.delta), self.bound)
        self.ever_succeeded |= now.succeeded
        self.best_loss = torch.fmin(self.best_loss, -now.gain).masked_fill(now.succeeded, torch.inf)
        self.loss_at_last_look = self.loss_at_last_look.masked_fill(now.succeeded, torch.inf)
        if self.step == 0:
            self.first_loss = -now.gain
        if self.step % _PATIENCE == 0:
            self._look()
        self.step += 1
        limit = per_utterance(self.bound, now.delta) * self.threat.unit
        direction = self.direction(with_norms(now.gradient, torch.ones_like(self.bound)))
        pace = self.pace * (-now.gain / self.first_loss).sqrt().nan_to_num(1.0).clamp(_SHORTEST, 1.0)
        return (now.delta + self.step_size * per_utterance(pace, limit) * limit * direction).clamp(-limit, limit)

    def _look(self) -> None:
        stalled = self.best_loss > _PROGRESS * self.loss_at_last_look
        widen = stalled & ~self.ever_succeeded & (self.pace < 1)
        self.bound = torch.where(widen, self.bound / _SHRINK, self.bound).minimum(self.widest)
        self.pace = torch.where(stalled, self.pace * _SLOWDOWN, self.pace).clamp_min(_SLOWEST)
        self.loss_at_last_look = self.best_loss
