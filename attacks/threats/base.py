"""What every threat offers to the loop, and the box that most are made of."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from mishear.core.band import Band
from mishear.core.signals import Signal, Waveforms, row_peaks, zero_padding
from mishear.models.pipeline import Pipeline
from mishear.scoring.budgets import Budget


class Threat(ABC):
    """The allowed perturbations of one batch. The variable, `delta`, is float32 and zero in the padding."""

    name: ClassVar[str]
    eps_is_snr: ClassVar[bool] = False  # in dB, so that a lower eps allows more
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
    def severity(cls, eps: float) -> float:
        """Return a number that is larger for a budget that allows more."""
        return Budget(eps, cls.eps_is_snr).severity

    @classmethod
    def holds_silence(cls, eps: float) -> bool:
        """Say whether this budget lets the attacker replace any input with silence."""
        least = cls.holds_silence_from
        return least is not None and cls.severity(eps) >= cls.severity(least)

    @classmethod
    def scaled(cls, eps: float, share: float) -> float:
        """Return the budget whose ball is `share` times as wide."""
        return eps * share

    @cached_property
    def band(self) -> Band:
        """The band of each clean clip. A change above it could not have come the way that the recording did."""
        return Band(self.clean)

    def in_band(self, values: Tensor) -> Tensor:
        """Return `values`, in the shape of delta, without what `project` would take out at any budget."""
        return values

    def zero(self) -> Tensor:
        """Return the delta that changes nothing."""
        return torch.zeros_like(self.radius)

    def uniform(self, generators: Sequence[torch.Generator]) -> Tensor:
        """Return noise in [-1, 1] in the shape of delta, each utterance's drawn from its own generator."""
        noise = torch.zeros(self.radius.shape)
        for row, length, generator in zip(noise, self.lengths.tolist(), generators, strict=True):
            row[..., :length] = 2 * torch.rand((*row.shape[:-1], length), generator=generator) - 1
        return noise.to(self.radius.device)

    def random(self, generators: Sequence[torch.Generator]) -> Tensor:
        """Return a random delta within the budget, as the start of an attack."""
        return self.project(self.radius * self.uniform(generators))

    def peaks_in_units(self, values: Tensor) -> Tensor:
        """Return each utterance's largest value in the units of eps. `values` has the shape of delta."""
        return row_peaks(torch.where(self.unit > 0, values / self.unit, 0.0))

    @property
    def clean_peaks(self) -> Tensor:
        """Each utterance's largest clean value, in the units of eps."""
        return self.peaks_in_units(self.center)

    @abstractmethod
    def steepest_step(self, gradient: Tensor) -> Tensor:
        """Return the move of one whole budget that gains most along `gradient`."""

    @abstractmethod
    def project(self, delta: Tensor) -> Tensor:
        """Return `delta`, brought back into the budget and into the signal's valid range."""

    def deliverable(self, delta: Tensor) -> Tensor:
        """Return `delta`, made smaller if rounding to 16 bits would take it out of the budget."""
        return delta

    def to_audio(self, delta: Tensor) -> Waveforms:
        """Return the clean audio as `delta` changes it."""
        return Waveforms(self.clean.samples + delta, self.clean.lengths)

    def render(self, delta: Tensor) -> Signal:
        """Return the pipeline's input as `delta` changes it. That is the audio, unless a subclass says otherwise."""
        return self.to_audio(delta)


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
