"""The update rule of the attack `minimal`."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, StatefulRule, cosine_decay, with_progress
from mishear.attacks.rules.spectral import SpectralAdam
from mishear.core.signals import row_norms

_PATIENCE = 15  # steps between two checks for a stall
_PROGRESS = 0.88  # the share of its best loss that a check must find, or the search has stalled
_LAST_STEP = 0.1  # as a share of the first
_FIRST_SHRINK_DB, _LAST_SHRINK_DB = 0.5, 0.15  # how far below a success the next bound lies
_LONGEST_STREAK = 4  # the nth success in a row tightens it n times as much, up to this
_RETREAT = 0.08  # the share of one tightening by which each miss gives way
_LEAST_GAIN_DB = 0.03  # the bound stays this far below the best success, so that the next one is a better one


@dataclass(frozen=True)
class ShrinkingRule(StatefulRule):
    """Descent inside a bound on the perturbation's norm. `step_size` is the first step, as a share of that bound.

    The bound starts `start_db` below the clean input, and each stall loosens it until the first success. From then on
    each success tightens it, and each miss gives a little of that back. The gain must be minus a positive loss.
    """

    start_db: float = 22.0
    loosen_db: float = 1.0

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        adam, bound = SpectralAdam(run.threat), row_norms(run.threat.center) * _ratio(-self.start_db)
        best_norm, streak = torch.full_like(bound, torch.inf), torch.zeros_like(bound)
        for step, (now, _, stalled) in enumerate(with_progress(iterates, _PATIENCE, _PROGRESS)):
            # Long steps cross the landscape, but only short ones can settle in a minimum.
            left = cosine_decay(step, run.steps)
            shrink_db = _LAST_SHRINK_DB + left * (_FIRST_SHRINK_DB - _LAST_SHRINK_DB)
            best_norm = torch.where(now.succeeded, row_norms(now.delta), best_norm)
            streak = (streak + 1).clamp_max(_LONGEST_STREAK) * now.succeeded
            if stalled is not None:
                bound = torch.where(stalled & best_norm.isinf(), bound * _ratio(self.loosen_db), bound)
            after_miss = torch.minimum(bound * _ratio(_RETREAT * shrink_db), best_norm * _ratio(-_LEAST_GAIN_DB))
            bound = torch.where(best_norm.isinf(), bound, after_miss)
            bound = torch.where(now.succeeded, best_norm * _ratio(-shrink_db) ** streak, bound)
            yield adam.step(now, self.step_size * (_LAST_STEP + left * (1 - _LAST_STEP)), bound)


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 20)
