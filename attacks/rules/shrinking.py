"""The update rule of the attack `minimal`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, Update, UpdateRule
from mishear.attacks.threats import Threat
from mishear.core.signals import Waveforms, per_utterance, row_norms, with_norms
from mishear.core.stft import Stft

_STFT = Stft(512, 256, "hann")
_MOMENTUM, _MEMORY = 0.8, 0.97
_SPEECH_SHAPE = 0.15  # a bin's step follows this power of its magnitude
_QUIET_BIN = 0.01  # of the RMS magnitude: what a silent bin counts as
_PATIENCE = 15  # steps between two looks at the loss
_PROGRESS = 0.88  # the share of its best loss that a look must find, or the search has stalled
_SLOWDOWN, _SLOWEST = 0.7, 0.2
_SHRINK_DB = 0.5
_TINY = 1e-20


@dataclass(frozen=True)
class ShrinkingRule(UpdateRule):
    """Descent inside a bound on the perturbation's norm. `step_size` is a share of that bound.

    The bound starts `start_db` below the clean input. Each stall loosens it until the first success, and each
    success tightens it. A stall that may not loosen it shortens the step. The gain must be minus a positive loss.
    """

    step_size: float
    start_db: float = 22.0
    loosen_db: float = 1.0

    def begin(self, run: Run) -> Update:
        return _Search(self, run.threat).update


class _Search:
    def __init__(self, rule: ShrinkingRule, threat: Threat) -> None:
        self.rule = rule
        self.direction = _Direction(threat)
        self.bound = row_norms(threat.center) * _ratio(-rule.start_db)
        self.pace = torch.ones_like(self.bound)
        self.may_loosen = torch.full_like(self.bound, rule.loosen_db > 0, dtype=torch.bool)
        self.best_loss = self.loss_at_last_look = torch.full_like(self.bound, torch.inf)
        self.first_loss = torch.zeros_like(self.bound)
        self.steps = 0

    def update(self, now: Iterate) -> Tensor:
        self.best_loss = torch.fmin(self.best_loss, -now.gain).masked_fill(now.succeeded, torch.inf)
        self.loss_at_last_look = self.loss_at_last_look.masked_fill(now.succeeded, torch.inf)
        self.bound = torch.where(now.succeeded, row_norms(now.delta) * _ratio(-_SHRINK_DB), self.bound)
        self.may_loosen &= ~now.succeeded
        if self.steps == 0:
            self.first_loss = -now.gain
        if self.steps % _PATIENCE == 0:
            self._look()
        self.steps += 1
        # Long steps cross the landscape, but only short ones can settle in a minimum.
        pace = (self.pace * (-now.gain / self.first_loss).sqrt()).nan_to_num(1.0).clamp(_SLOWEST, 1.0)
        delta = now.delta + with_norms(self.direction(now.gradient), self.rule.step_size * pace * self.bound)
        return with_norms(delta, torch.minimum(self.bound, row_norms(delta)))

    def _look(self) -> None:
        stalled = self.best_loss > _PROGRESS * self.loss_at_last_look
        self.bound = torch.where(stalled & self.may_loosen, self.bound * _ratio(self.rule.loosen_db), self.bound)
        self.pace = torch.where(stalled & ~self.may_loosen, self.pace * _SLOWDOWN, self.pace)
        self.loss_at_last_look = self.best_loss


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
        self.mean = self.square = magnitudes.new_zeros(())

    def __call__(self, gradient: Tensor) -> Tensor:
        bins = self._bins(gradient)
        bins = bins / per_utterance(row_norms(bins * self.weights) + _TINY, bins)
        self.mean = _MOMENTUM * self.mean + bins
        self.square = _MEMORY * self.square + bins.abs().square()
        direction = self.weights * self.mean * torch.rsqrt(self.square + _TINY)
        return _STFT.synthesize(direction, self.clean) if self.on_samples else direction

    def _bins(self, values: Tensor) -> Tensor:
        return _STFT.analyze(Waveforms(values, self.clean.lengths)) if self.on_samples else values


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 20)
