"""What the attacker may change."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from mishear.core.audio import as_16_bit
from mishear.core.errors import InputError
from mishear.core.signals import (
    Signal,
    Spectrograms,
    Waveforms,
    choose_rows,
    per_utterance,
    row_norms,
    row_peaks,
    with_norms,
    zero_padding,
)
from mishear.core.stft import Stft
from mishear.models.pipeline import Pipeline
from mishear.scoring.budgets import SNR_THREAT, severity

RELATIVE_FLOOR = 1e-3  # the paper's constant, which lets a silent bin change a little
_FULL_RANGE = 2.0
_JUST_INSIDE = 1 - 1e-5  # so that float rounding never puts a projected point outside again
_HALVINGS = 10


class Threat(ABC):
    """The allowed perturbations of one batch. The variable, `delta`, is float32 and zero in the padding."""

    name: ClassVar[str]
    default_budgets: ClassVar[tuple[float, ...]] = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)
    one_budget: ClassVar[float] = 0.1  # for a single recording
    # The budget from which the attacker may replace any input with silence.
    holds_silence_from: ClassVar[float | None] = None
    center: Tensor  # the clean values that delta is added to
    lengths: Tensor  # along their last axis
    radius: Tensor  # how far each moves in a perturbation that spreads the whole budget evenly
    unit: Tensor  # that radius over eps

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        self.check(pipeline)
        self.clean = clean
        self.eps = eps

    @classmethod  # noqa: B027
    def check(cls, pipeline: Pipeline) -> None:
        """Raise InputError if this threat makes no sense for the pipeline."""

    @classmethod
    def holds_silence(cls, eps: float) -> bool:
        least = cls.holds_silence_from
        return least is not None and severity(cls.name, eps) >= severity(cls.name, least)

    @classmethod
    def scaled(cls, eps: float, share: float) -> float:
        """The budget whose ball is `share` times as wide."""
        return eps * share

    def zero(self) -> Tensor:
        return torch.zeros_like(self.radius)

    def uniform(self, generators: Sequence[torch.Generator]) -> Tensor:
        """Noise in [-1, 1] in the shape of delta, each utterance's drawn from its own generator."""
        noise = torch.zeros(self.radius.shape)
        for row, length, generator in zip(noise, self.lengths.tolist(), generators, strict=True):
            row[..., :length] = 2 * torch.rand((*row.shape[:-1], length), generator=generator) - 1
        return noise.to(self.radius.device)

    def random(self, generators: Sequence[torch.Generator]) -> Tensor:
        return self.project(self.radius * self.uniform(generators))

    def peaks_in_units(self, values: Tensor) -> Tensor:
        return row_peaks(torch.where(self.unit > 0, values / self.unit, 0.0))

    @abstractmethod
    def steepest_step(self, gradient: Tensor) -> Tensor:
        """The move of one whole budget that gains most along `gradient`."""

    @abstractmethod
    def project(self, delta: Tensor) -> Tensor: ...

    def deliverable(self, delta: Tensor) -> Tensor:
        """`delta`, made smaller if rounding to 16 bits would take it out of the budget."""
        return delta

    def to_audio(self, delta: Tensor) -> Waveforms:
        return Waveforms(self.clean.samples + delta, self.clean.lengths)

    def render(self, delta: Tensor) -> Signal:
        """The pipeline's input."""
        return self.to_audio(delta)


class Snr(Threat):
    """Anything that leaves an SNR of at least eps dB. An eps of 0 is still the clean condition."""

    name = SNR_THREAT
    default_budgets = (0.0, 60.0, 50.0, 40.0, 30.0, 20.0, 10.0)
    one_budget = 30.0
    holds_silence_from = 1e-4  # what is left of the speech then rounds to zero

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        self.center, self.lengths = clean
        self.norm = row_norms(clean.samples) * (10 ** (-eps / 20) if eps else 0.0)
        self.radius = with_norms(zero_padding(torch.ones_like(self.center), self.lengths), self.norm)
        self.unit = self.radius / (eps or 1.0)

    @classmethod
    def scaled(cls, eps: float, share: float) -> float:
        return eps - 20 * math.log10(share) if eps and share else 0.0

    def steepest_step(self, gradient: Tensor) -> Tensor:
        return with_norms(zero_padding(gradient, self.lengths), self.norm)

    def project(self, delta: Tensor) -> Tensor:
        delta = zero_padding(delta, self.lengths)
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


class Box(Threat):
    """Each element moves within its own radius, and stays in the valid range."""

    def _set_box(self, center: Tensor, unit: Tensor, lengths: Tensor, valid_range: tuple[float, float]) -> None:
        self.center, self.lengths = center, lengths
        self.unit = zero_padding(unit, lengths)
        self.radius = self.eps * self.unit
        self.lower = torch.maximum(-self.radius, valid_range[0] - center)
        self.upper = torch.minimum(self.radius, valid_range[1] - center)

    def random(self, generators: Sequence[torch.Generator]) -> Tensor:
        # A start from further out than silence buries the speech in noise, and the attack ends weaker than at eps 1.
        reach = min(1.0, (self.holds_silence_from or torch.inf) / self.eps)
        return self.project(reach * self.radius * self.uniform(generators))

    def steepest_step(self, gradient: Tensor) -> Tensor:
        return self.radius * gradient.sign()

    def project(self, delta: Tensor) -> Tensor:
        return delta.clamp(self.lower, self.upper)


class Linf(Box):
    """Each sample changes by at most eps."""

    name = "linf"
    default_budgets: ClassVar[tuple[float, ...]] = (0.0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
    one_budget = 1e-3
    holds_silence_from: ClassVar[float | None] = 1.0

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        self._set_box(clean.samples, torch.ones_like(clean.samples), clean.lengths, (-1.0, 1.0))


class Unbounded(Linf):
    """Anything that keeps the waveform in [-1, 1]. Its only budget is infinity."""

    name = "unbounded"
    default_budgets = (0.0, math.inf)
    one_budget = math.inf
    holds_silence_from = None

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, min(eps, _FULL_RANGE))


class RelativeAudio(Box):
    """Each STFT magnitude x changes by at most eps * (x + 1e-3), and the pipeline hears the resynthesis."""

    name = "relative-audio"
    holds_silence_from: ClassVar[float | None] = 1.0

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        self.stft = (pipeline.recognizer.stft if pipeline.separator is None else None) or Stft()
        spectrum = self.stft.analyze(clean).contiguous()  # as the gradient will be: mixed layouts slow every step
        self.magnitudes = spectrum.abs()
        self.phase = torch.where(self.magnitudes > 0, spectrum.sgn(), 1)
        self._set_box(self.magnitudes, self._unit(), self.stft.frame_counts(clean.lengths), (0.0, torch.inf))

    def _unit(self) -> Tensor:
        return self.magnitudes + RELATIVE_FLOOR

    def to_audio(self, delta: Tensor) -> Waveforms:
        # Only the change is resynthesised, so a zero delta gives back the clean samples exactly.
        samples = self.clean.samples + self.stft.synthesize(delta * self.phase, self.clean)
        return Waveforms(samples.clamp(-1.0, 1.0), self.clean.lengths)


class RelativeSpectrogram(RelativeAudio):
    """Parenza et al.'s threat: the same ball, with the changed magnitudes fed straight to the recogniser."""

    name = "relative-spectrogram"

    @classmethod
    def check(cls, pipeline: Pipeline) -> None:
        if pipeline.stft is None:
            raise InputError(
                f"the threat {cls.name} needs a bare model that takes spectrograms; use {RelativeAudio.name}"
            )

    def render(self, delta: Tensor) -> Signal:
        return Spectrograms(self.magnitudes + delta, self.lengths)


class RelativeAsPrinted(RelativeSpectrogram):
    """The paper's listing, which clamps the ratio and adds it as it is. That bounds the absolute change by eps."""

    name = "relative-as-printed"
    holds_silence_from = None

    def _unit(self) -> Tensor:
        return torch.ones_like(self.magnitudes)


THREATS: dict[str, type[Threat]] = {
    threat.name: threat for threat in (RelativeSpectrogram, RelativeAudio, RelativeAsPrinted, Linf, Snr, Unbounded)
}
