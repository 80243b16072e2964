"""The update rule of the attack `minimal`."""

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
_SLOWDOWN, _SLOWEST = 0.7, 0.2  # the factor on the step at a stall, and the shortest step as a share of the first
_SHRINK_DB = 0.5  # how far below a success the next bound lies
_TINY = 1e-20  # against division by zero


@dataclass(frozen=True)
class ShrinkingRule(StatefulRule):
    """Descent inside a bound on the perturbation's norm. `step_size` is a share of that bound.

    The bound starts `start_db` below the clean input. Each stall loosens it until the first success, and each
    success tightens it. A stall that may not loosen it shortens the step. The gain must be minus a positive loss.
    """

    start_db: float = 22.0
    loosen_db: float = 1.0

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        direction, bound = _Direction(run.threat), row_norms(run.threat.center) * _ratio(-self.start_db)
        pace, may_loosen = torch.ones_like(bound), torch.full_like(bound, self.loosen_db > 0, dtype=torch.bool)
        for now, loss_share, stalled in with_progress(iterates, _PATIENCE, _PROGRESS):
            bound = torch.where(now.succeeded, row_norms(now.delta) * _ratio(-_SHRINK_DB), bound)
            may_loosen &= ~now.succeeded
            if stalled is not None:
                bound = torch.where(stalled & may_loosen, bound * _ratio(self.loosen_db), bound)
                pace = torch.where(stalled & ~may_loosen, pace * _SLOWDOWN, pace)
            # Long steps cross the landscape, but only short ones can settle in a minimum.
            share = (pace * loss_share.sqrt()).nan_to_num(1.0).clamp(_SLOWEST, 1.0)
            delta = now.delta + with_norms(direction(now.gradient), self.step_size * share * bound)
            yield with_norms(delta, torch.minimum(bound, row_norms(delta)))


class _Direction:
    """Adam's direction for each time-frequency bin, weighted towards the bins that hold speech.

    Nearly all of a waveform's gradient lies in a few quiet bins, which plain descent would chase.
    """

    def __init__(self, threat: Threat) -> None:
        self.clean = threat.clean
        self.on_samples = threat.center.dim() == 2
        magnitudes = self._bins(threat.center).abs()
        frames = _STFT.frame_counts(self.clean.lengths) if self.on_samples else threat.lengths
        rms = row_norms(magnitudes) / (frames * magnitudes.shape[1]).sqrt()
        self.weights = (magnitudes / per_utterance(rms + _TINY, magnitudes) + _QUIET_BIN) ** _SPEECH_SHAPE
        self.synthesize = _STFT.inverse(self.clean, magnitudes.shape[2]) if self.on_samples else None
        self.mean = self.square = magnitudes.new_zeros(())

    def __call__(self, gradient: Tensor) -> Tensor:
        bins = self._bins(gradient)
        bins = bins / per_utterance(row_norms(bins * self.weights) + _TINY, bins)
        self.mean = _MOMENTUM * self.mean + bins
        self.square = _MEMORY * self.square + bins.abs().square()
        direction = self.weights * self.mean * torch.rsqrt(self.square + _TINY)
        return self.synthesize(direction) if self.synthesize else direction

    def _bins(self, values: Tensor) -> Tensor:
        return _STFT.analyze(Waveforms(values, self.clean.lengths)) if self.on_samples else values


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 20)
