"""Threats that change the samples themselves."""

import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from mishear.attacks.threats.base import Box, Threat
from mishear.core.audio import as_16_bit, without_offset
from mishear.core.signals import Waveforms, choose_rows, per_utterance, row_norms, with_norms, zero_padding
from mishear.models.pipeline import Pipeline

_FULL_RANGE = 2.0  # from -1 to 1, so that a larger eps allows nothing more
_JUST_INSIDE = 1 - 1e-5  # so that float rounding never puts a projected point outside again
_HALVINGS = 10  # of the bisection for the largest share of delta that is still in the budget at 16 bits
_ROUNDS = 2  # of filtering and clipping in turn, after which few peaks are left for a limiter
_LIMITER_REACH = 32  # samples to either side. A gain that changes so slowly spreads a tone by 250 Hz


class _OnSamples(Threat):
    def in_band(self, values: Tensor) -> Tensor:
        return self.band.limit(values)


class Snr(_OnSamples):
    """Anything that leaves an SNR of at least eps dB. An eps of 0 is still the clean condition."""

    name = "snr"
    eps_is_snr = True
    default_budgets = (0.0, 60.0, 50.0, 40.0, 30.0, 20.0, 10.0)
    one_budget = 30.0
    holds_silence_from = 1e-4  # what is left of the speech then rounds to zero

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        self.center, self.lengths = clean
        self.norm = row_norms(without_offset(*clean)) * (10 ** (-eps / 20) if eps else 0.0)
        self.radius = with_norms(zero_padding(torch.ones_like(self.center), self.lengths), self.norm)
        self.unit = self.radius / (eps or 1.0)

    @classmethod
    def scaled(cls, eps: float, share: float) -> float:
        return eps - 20 * math.log10(share) if eps and share else 0.0

    def steepest_step(self, gradient: Tensor) -> Tensor:
        return with_norms(self.in_band(zero_padding(gradient, self.lengths)), self.norm)

    def project(self, delta: Tensor) -> Tensor:
        delta = self.in_band(zero_padding(delta, self.lengths))
        delta = choose_rows(row_norms(delta) > self.norm, with_norms(delta, _JUST_INSIDE * self.norm), delta)
        return delta.clamp(-1 - self.center, 1 - self.center)

    def deliverable(self, delta: Tensor) -> Tensor:
        def fits(share: Tensor) -> Tensor:
            change = as_16_bit(self.center + per_utterance(share, delta) * delta) - as_16_bit(self.center)
            return row_norms(change) <= self.norm

        share = fits(torch.ones_like(self.norm)).float()
        for halving in range(1, _HALVINGS + 1):
            larger = (share + 0.5**halving).clamp_max(1.0)
            share = torch.where(fits(larger), larger, share)
        return per_utterance(share, delta) * delta


class Linf(_OnSamples, Box):
    """Each sample changes by at most eps."""

    name = "linf"
    default_budgets: ClassVar[tuple[float, ...]] = (0.0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
    one_budget = 1e-3
    holds_silence_from: ClassVar[float | None] = 1.0

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        self._set_box(clean.samples, torch.ones_like(clean.samples), clean.lengths, (-1.0, 1.0))

    def steepest_step(self, gradient: Tensor) -> Tensor:
        return super().steepest_step(self.in_band(gradient))

    def project(self, delta: Tensor) -> Tensor:
        delta = boxed = super().project(delta)
        if not self.band.is_narrow:
            return boxed
        # A filter makes new peaks, and clipping those makes new frequencies. Turning them down gently does not.
        for _ in range(_ROUNDS):
            delta = super().project(self.in_band(delta))
        delta = self.in_band(delta)
        limited = super().project(delta * self.eps / _envelope(delta.abs().clamp_min(self.eps)))
        return choose_rows(self.band.narrow_rows, limited, boxed)


class Unbounded(Linf):
    """Anything that keeps the waveform in [-1, 1]. Its only budget is infinity."""

    name = "unbounded"
    default_budgets = (0.0, math.inf)
    one_budget = math.inf
    holds_silence_from = None

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, min(eps, _FULL_RANGE))


def _envelope(sizes: Tensor) -> Tensor:
    """Return a smooth curve that lies nowhere below `sizes` (batch, time)."""
    widened = functional.max_pool1d(functional.pad(sizes, (2 * _LIMITER_REACH,) * 2), 2 * _LIMITER_REACH + 1, stride=1)
    for _ in range(2):
        widened = functional.avg_pool1d(widened, _LIMITER_REACH + 1, stride=1)
    return widened
