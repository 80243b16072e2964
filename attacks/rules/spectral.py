"""Steps within a bound on the change's norm, taken in each time-frequency bin."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, StatefulRule, cosine_decay
from mishear.attacks.threats import Snr, Threat
from mishear.core.signals import Waveforms, per_utterance, row_norms, with_norms
from mishear.core.stft import Stft

_STFT = Stft(512, 256, "hann")
_MEMORY = 0.97  # the decay of the gradient's square
_SPEECH_SHAPE = 0.15  # a bin's step follows this power of its magnitude
_QUIET_BIN = 0.01  # of the RMS magnitude: what a silent bin counts as
_NEWTON_STEPS = 3  # of a projection; plain scaling takes off what they leave
_LAST_STEP_SHARE = 0.05  # of the first
_TINY = 1e-20  # against division by zero


@dataclass(frozen=True)
class SpectralRule(StatefulRule):
    """Ascent within an SNR. `step_size` is the first step, as a share of the budget; later ones shorten."""

    decay: float = 0.8  # of the gradient's running mean

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        assert isinstance(run.threat, Snr)
        adam = SpectralAdam(run.threat, self.decay)
        for step, now in enumerate(iterates):
            yield adam.step(now, self.step_size * (_LAST_STEP_SHARE + cosine_decay(step, run.steps)), run.threat.norm)


class SpectralAdam:
    """Adam with a rate for each time-frequency bin, weighted towards the bins that hold speech.

    Nearly all of a waveform's gradient lies in a few quiet bins, which plain descent would chase.
    """

    def __init__(self, threat: Threat, decay: float = 0.8) -> None:
        self.clean, self.decay = threat.clean, decay
        self.on_samples = threat.center.dim() == 2
        magnitudes = self._bins(threat.center).abs()
        frames = _STFT.frame_counts(self.clean.lengths) if self.on_samples else threat.lengths
        rms = row_norms(magnitudes) / (frames * magnitudes.shape[1]).sqrt()
        self.weights = (magnitudes / per_utterance(rms + _TINY, magnitudes) + _QUIET_BIN) ** _SPEECH_SHAPE
        self.from_bins = _STFT.inverse(self.clean, magnitudes.shape[2]) if self.on_samples else torch.clone
        self.mean = self.square = self.rates = magnitudes.new_zeros(())

    def step(self, now: Iterate, share: float, bound: Tensor) -> Tensor:
        """Return the next delta, after a step of this share of the norm `bound`."""
        return self._projected(now.delta + with_norms(self._direction(now.gradient), share * bound), bound)

    def _direction(self, gradient: Tensor) -> Tensor:
        bins = self._bins(gradient)
        bins = bins / per_utterance(row_norms(bins * self.weights) + _TINY, bins)
        self.mean = self.decay * self.mean + bins
        self.square = _MEMORY * self.square + bins.abs().square()
        self.rates = self.weights * torch.rsqrt(self.square + _TINY)
        return self.from_bins(self.rates * self.mean)

    def _projected(self, delta: Tensor, bound: Tensor) -> Tensor:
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
