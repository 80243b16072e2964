"""What the attacker may change."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import Signal, Spectrograms, Waveforms, zero_padding
from mishear.core.stft import Stft
from mishear.models.pipeline import Pipeline

RELATIVE_FLOOR = 1e-3  # the paper's constant, which lets a silent bin change a little
_FULL_RANGE = 2.0


class Threat(ABC):
    """The allowed perturbations of one batch. The variable, `delta`, is float32 and zero in the padding."""

    name: ClassVar[str]
    default_budgets: ClassVar[tuple[float, ...]] = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)
    # The budget from which the attacker may replace any input with silence.
    holds_silence_from: ClassVar[float | None] = None
    center: Tensor  # the clean values that delta is added to
    unit: Tensor  # how far each may move for an eps of 1

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        self.check(pipeline)
        self.clean = clean
        self.eps = eps

    @classmethod  # noqa: B027
    def check(cls, pipeline: Pipeline) -> None:
        """Raise InputError if this threat makes no sense for the pipeline."""

    @abstractmethod
    def zero(self) -> Tensor: ...

    @abstractmethod
    def random(self, generators: Sequence[torch.Generator]) -> Tensor:
        """A random allowed point, each utterance's drawn from its own generator."""

    @abstractmethod
    def steepest_step(self, gradient: Tensor) -> Tensor:
        """The move of one whole budget that gains most along `gradient`."""

    @abstractmethod
    def project(self, delta: Tensor) -> Tensor: ...

    @abstractmethod
    def to_audio(self, delta: Tensor) -> Waveforms: ...

    def render(self, delta: Tensor) -> Signal:
        """The pipeline's input."""
        return self.to_audio(delta)


class Box(Threat):
    """Each element moves within its own radius, and stays in the valid range."""

    def _set_box(self, center: Tensor, unit: Tensor, lengths: Tensor, valid_range: tuple[float, float]) -> None:
        self.center, self.lengths = center, lengths
        self.unit = zero_padding(unit, lengths)
        self.radius = self.eps * self.unit
        self.lower = torch.maximum(-self.radius, valid_range[0] - center)
        self.upper = torch.minimum(self.radius, valid_range[1] - center)

    def zero(self) -> Tensor:
        return torch.zeros_like(self.radius)

    def random(self, generators: Sequence[torch.Generator]) -> Tensor:
        noise = torch.zeros(self.radius.shape)
        for row, length, generator in zip(noise, self.lengths.tolist(), generators, strict=True):
            row[..., :length] = torch.rand((*row.shape[:-1], length), generator=generator)
        # A start from further out than silence buries the speech in noise, and the attack ends weaker than at eps 1.
        reach = min(1.0, (self.holds_silence_from or torch.inf) / self.eps)
        return self.project(reach * self.radius * (2 * noise.to(self.radius.device) - 1))

    def steepest_step(self, gradient: Tensor) -> Tensor:
        return self.radius * gradient.sign()

    def project(self, delta: Tensor) -> Tensor:
        return delta.clamp(self.lower, self.upper)


class Linf(Box):
    """Each sample changes by at most eps."""

    name = "linf"
    default_budgets: ClassVar[tuple[float, ...]] = (0.0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
    holds_silence_from: ClassVar[float | None] = 1.0

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        self._set_box(clean.samples, torch.ones_like(clean.samples), clean.lengths, (-1.0, 1.0))

    def to_audio(self, delta: Tensor) -> Waveforms:
        return Waveforms(self.clean.samples + delta, self.clean.lengths)


class Unbounded(Linf):
    """Anything that keeps the waveform in [-1, 1]. Its only budget is infinity."""

    name = "unbounded"
    default_budgets = (0.0, math.inf)
    holds_silence_from = None

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, min(eps, _FULL_RANGE))


class RelativeAudio(Box):
    """Each STFT magnitude x changes by at most eps * (x + 1e-3), and the pipeline hears the resynthesis."""

    name = "relative-audio"
    holds_silence_from: ClassVar[float | None] = 1.0

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        self.stft = pipeline.stft or Stft()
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
            raise InputError(f"the threat {cls.name} needs a model that takes spectrograms; use {RelativeAudio.name}")

    def render(self, delta: Tensor) -> Signal:
        return Spectrograms(self.magnitudes + delta, self.lengths)


class RelativeAsPrinted(RelativeSpectrogram):
    """The paper's listing, which clamps the ratio and adds it as it is. That bounds the absolute change by eps."""

    name = "relative-as-printed"
    holds_silence_from = None

    def _unit(self) -> Tensor:
        return torch.ones_like(self.magnitudes)


THREATS: dict[str, type[Threat]] = {
    threat.name: threat for threat in (RelativeSpectrogram, RelativeAudio, RelativeAsPrinted, Linf, Unbounded)
}
