"""Threats that change the STFT magnitudes."""

from typing import ClassVar

import torch
from torch import Tensor

from mishear.attacks.threats.base import Box
from mishear.core.audio import without_offset
from mishear.core.errors import InputError
from mishear.core.signals import Signal, Spectrograms, Waveforms
from mishear.core.stft import Stft
from mishear.models.pipeline import Pipeline

RELATIVE_FLOOR = 1e-3  # Parenza et al.'s constant, which lets a silent bin change a little


class RelativeAudio(Box):
    """Each STFT magnitude x changes by at most eps * (x + 1e-3), and the pipeline hears the resynthesis."""

    name = "relative-audio"
    holds_silence_from: ClassVar[float | None] = 1.0

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        self.stft = (pipeline.recognizer.stft if pipeline.separator is None else None) or Stft()
        spectrum = self.stft.analyze(clean).contiguous()  # as the gradient will be: mixed layouts slow every step
        self.magnitudes = spectrum.abs()
        phase = torch.where(self.magnitudes > 0, spectrum.sgn(), 1).mT
        self._cosines, self._sines = phase.real.contiguous(), phase.imag.contiguous()
        self._synthesize = self.stft.inverse(clean, spectrum.shape[2])
        unit = self._unit()
        if self.band.is_narrow:
            frequencies = torch.fft.rfftfreq(self.stft.size, 1 / self.stft.sample_rate, device=unit.device)
            edges = unit.new_tensor(self.band.edges)[:, None]
            unit = unit * ((frequencies <= edges) | ~self.band.narrow_rows[:, None])[..., None]
        self._set_box(self.magnitudes, unit, self.stft.frame_counts(clean.lengths), (0.0, torch.inf))

    def _unit(self) -> Tensor:
        speech = self.clean._replace(samples=without_offset(*self.clean))
        if torch.equal(speech.samples, self.clean.samples):
            return self.magnitudes + RELATIVE_FLOOR
        return self.stft.analyze(speech).contiguous().abs() + RELATIVE_FLOOR

    def to_audio(self, delta: Tensor) -> Waveforms:
        # Only the change is resynthesised, so a zero delta gives back the clean samples exactly.
        change = delta.mT.contiguous()  # frame by frame, as the transform takes it
        change = self._synthesize(torch.complex(change * self._cosines, change * self._sines).mT)
        samples = self.clean.samples + self.band.limit(change)  # the edges of frames leak above it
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


class RelativeInTurns(RelativeSpectrogram):
    """For a search in that threat's ball whose errors must outlast the resynthesis: it renders each form in turn."""

    _is_audio = False  # the form that it rendered last

    def render(self, delta: Tensor) -> Signal:
        self._is_audio = not self._is_audio
        return self.to_audio(delta) if self._is_audio else super().render(delta)


class RelativeAsPrinted(RelativeSpectrogram):
    """Parenza et al.'s listing, which clamps the ratio and adds it as it is. That bounds the absolute change by eps."""

    name = "relative-as-printed"
    holds_silence_from = None

    def _unit(self) -> Tensor:
        return torch.ones_like(self.magnitudes)
