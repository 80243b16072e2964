"""The update rule of the attack `breaking`."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, StatefulRule, cosine_decay
from mishear.attacks.rules.spectral import SpectralAdam
from mishear.core.signals import row_norms

START_DB = 36.0  # most models break here within a few steps, and a broken transcript is easier to keep than to find
_SHRINK_DB = 2.0  # after an early step that works
_RETREAT_DB = 0.6  # after one that does not; it is less, since the next step often mends that
_SEARCH_DB = 0.2, 2.0  # after the first and the last step, while none has worked yet
_LAST_SHARE = 0.08  # of the first step and of those moves


@dataclass(frozen=True)
class BoundaryRule(StatefulRule):
    """Ascent within a norm that shrinks after each step whose pass is promising, and grows after any other.

    The steps and both moves shorten along a cosine, so the search settles where the attack just works. `step_size` is
    the first step, as a share of the norm.
    """

    step_size: float = 0.35
    decay: float = 0.7  # of the gradient's running mean

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        adam, clean_norm = SpectralAdam(run.threat, self.decay), row_norms(run.threat.center)
        snr, has_worked = torch.full_like(clean_norm, START_DB), torch.zeros_like(clean_norm, dtype=torch.bool)
        for step, now in enumerate(iterates):
            share, works = _LAST_SHARE + cosine_decay(step, run.steps), has_worked.new_tensor(now.promising)
            has_worked |= works
            searching = _SEARCH_DB[0] + (_SEARCH_DB[1] - _SEARCH_DB[0]) * step / run.steps
            snr = snr + torch.where(works, share * _SHRINK_DB, -torch.where(has_worked, share * _RETREAT_DB, searching))
            # From an SNR of 0 dB on, the change can cancel the speech.
            yield adam.step(now, share * self.step_size, clean_norm * 10 ** (-(snr := snr.clamp_min(0)) / 20))
