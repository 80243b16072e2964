"""The update rule of the attack `minimal`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, StatefulRule, with_progress
from mishear.attacks.threats import Threat
from mishear.core.signals import Waveforms, per_utterance, row_norms, with_norms
from mishear.core.stft import Stft

_STFT = Stft(512, 256, "hann")
_MOMENTUM, _MEMORY = 0.8, 0.97  # the decays of the gradient's mean and of its square
_SPEECH_SHAPE = 0.15  # a bin's step follows this power of its magnitude
_QUIET_BIN = 0.01  # of the RMS magnitude: what a silent bin counts as
_PATIENCE = 15  # steps between two checks for a stall
_PROGRESS = 0.88  # the share of its best loss that a check must find, or the search has stalled
_LAST_STEP = 0.1  # as a share of the first
_FIRST_SHRINK_DB, _LAST_SHRINK_DB = 0.5, 0.15  # how far below a success the next bound lies
_LONGEST_STREAK = 4  # the nth success in a row tightens it n times as much, up to this
_RETREAT = 0.08  # the share of one tightening by which each miss gives way
_LEAST_GAIN_DB = 0.03  # the bound stays this far below the best success, so that the next one is a better one
_NEWTON_STEPS = 3  # of a projection; plain scaling takes off what they leave
_TINY = 1e-20  # against division by zero


@dataclass(frozen=True)
class ShrinkingRule(StatefulRule):
    """Descent inside a bound on the perturbation's norm. `step_size` is the first step, as a share of that bound.

    The bound starts `start_db` below the clean input, and each stall loosens it until the first success. From then on
    each success tightens it, and each miss gives a little of that back. The gain must be minus a positive loss.
    """

    start_db: float = 22.0
    loosen_db: float = 1.0

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        adam, bound = _SpectralAdam(run.threat), row_norms(run.threat.center) * _ratio(-self.start_db)
        best_norm, streak = torch.full_like(bound, torch.inf), torch.zeros_like(bound)
        for step, (now, _, stalled) in enumerate(with_progress(iterates, _PATIENCE, _PROGRESS)):
            # Long steps cross the landscape, but only short ones can settle in a minimum.
            left = (1 + math.cos(math.pi * step / run.steps)) / 2
            shrink_db = _LAST_SHRINK_DB + left * (_FIRST_SHRINK_DB - _LAST_SHRINK_DB)
            best_norm = torch.where(now.succeeded, row_norms(now.delta), best_norm)
            streak = (streak + 1).clamp_max(_LONGEST_STREAK) * now.succeeded
            if stalled is not None:
                bound = torch.where(stalled & best_norm.isinf(), bound * _ratio(self.loosen_db), bound)
            after_miss = torch.minimum(bound * _ratio(_RETREAT * shrink_db), best_norm * _ratio(-_LEAST_GAIN_DB))
            bound = torch.where(best_norm.isinf(), bound, after_miss)
            bound = torch.where(now.succeeded, best_norm * _ratio(-shrink_db) ** streak, bound)
            length = self.step_size * (_LAST_STEP + left * (1 - _LAST_STEP)) * bound
            yield adam.project(now.delta + with_norms(adam.direction(now.gradient), length), bound)


class _SpectralAdam:
    """Adam with a rate for each time-frequency bin, weighted towards the bins that hold speech.

    Nearly all of a waveform's gradient lies in a few quiet bins, which plain descent would chase.
    """

    def __init__(self, threat: Threat) -> None:
        self.clean = threat.clean
        self.on_samples = threat.center.dim() == 2
        magnitudes = self._bins(threat.center).abs()
        frames = _STFT.frame_counts(self.clean.lengths) if self.on_samples else threat.lengths
        rms = row_norms(magnitudes) / (frames * magnitudes.shape[1]).sqrt()
        self.weights = (magnitudes / per_utterance(rms + _TINY, magnitudes) + _QUIET_BIN) ** _SPEECH_SHAPE
        self.from_bins = _STFT.inverse(self.clean, magnitudes.shape[2]) if self.on_samples else torch.clone
        self.mean = self.square = self.rates = magnitudes.new_zeros(())

    def direction(self, gradient: Tensor) -> Tensor:
        bins = self._bins(gradient)
        bins = bins / per_utterance(row_norms(bins * self.weights) + _TINY, bins)
        self.mean = _MOMENTUM * self.mean + bins
        self.square = _MEMORY * self.square + bins.abs().square()
        self.rates = self.weights * torch.rsqrt(self.square + _TINY)
        return self.from_bins(self.rates * self.mean)

    def project(self, delta: Tensor, bound: Tensor) -> Tensor:
        """Bring `delta` within the norm `bound`, dividing each bin by 1 + pressure * its rate.

        Adam moves all bins about equally far. Scaling them back alike would leave as much of the change in bins that
        do nothing as in those that do the work. This way it settles along the gradient, as the quietest change must.
        """
        bins, norms = self._bins(delta), row_norms(delta)
        sizes = bins.abs()
        wanted, pressure = row_norms(sizes) * bound / (norms + _TINY), torch.zeros_like(bound)
        divisors = torch.ones_like(sizes)
        for _ in range(_NEWTON_STEPS):  # on one over the norm, which is nearly linear in the pressure
            kept = sizes / divisors
            norm, slope = row_norms(kept), (kept.square() * self.rates / divisors).sum(dim=(1, 2))
            pressure = pressure + (norm / (wanted + _TINY) - 1).clamp_min(0) * norm.square() / (slope + _TINY)
            divisors = 1 + per_utterance(pressure, sizes) * self.rates
        delta = self.from_bins(bins / divisors)
        return with_norms(delta, torch.minimum(bound, row_norms(delta)))

    def _bins(self, values: Tensor) -> Tensor:
        return _STFT.analyze(Waveforms(values, self.clean.lengths)) if self.on_samples else values


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 20)
