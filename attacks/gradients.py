"""The gain of a perturbation and its gradient, averaged over what may happen to the audio."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import torch
from torch import Tensor

from mishear.attacks.loss_scale import LossScale
from mishear.attacks.objectives import Gain, Objective
from mishear.attacks.threats import Threat
from mishear.core.audio import as_16_bit, straight_through
from mishear.core.batch import Batch
from mishear.core.signals import Waveforms, select_rows
from mishear.defenses.transform import Transform, check_for_mixtures
from mishear.models.pipeline import Pipeline


@dataclass(frozen=True)
class ChannelPaths:
    """The ways in which the audio may reach the model: directly, and through each channel."""

    through: tuple[Transform, ...] = ()
    draws: int = 4  # for a random one

    def each(self, pipeline: Pipeline, *salt: object) -> list[Pipeline]:
        """Return a pipeline for each path, with random draws that follow from `salt`.

        They are the attacker's own draws, since it cannot know those that will score it.
        """
        if pipeline.separator is not None:
            check_for_mixtures(self.through)
        paths = [pipeline, *map(pipeline.behind, self.through)]
        return [path.redrawn("attacker", *salt) for path in paths]

    def sampled(self, pipeline: Pipeline, seed: int) -> list[Pipeline]:
        """Return the pipelines that a step averages over, in which each random path appears `draws` times."""
        paths = self.each(pipeline, seed)
        return [path.redrawn(draw) for path in paths for draw in range(self.draws if path.is_random else 1)]


@dataclass(frozen=True)
class GradientEstimator:
    """Averages an objective's gain and its gradient over several pipelines.

    Only the utterances in `rows` go through them. The others are finished, and get a gain of zero.
    """

    pipelines: Sequence[Pipeline]
    objective: Objective
    target_batch: Batch
    threat: Threat
    sees_16_bits: bool = False
    loss_scale: LossScale = field(default_factory=LossScale)

    def gain(self, delta: Tensor, rows: list[int]) -> Gain:
        """Return the mean gain of the perturbation `delta`."""
        return _mean([self._gain(pipeline, delta, rows) for pipeline in self.pipelines])

    def gain_and_gradient(self, delta: Tensor, rows: list[int]) -> tuple[Gain, Tensor]:
        """Return the mean gain, and its gradient in the shape of `delta`."""
        # One pipeline at a time, so that memory does not grow with the draws.
        gains, gradients = zip(*(self._differentiate(path, delta, rows) for path in self.pipelines), strict=True)
        gradient = gradients[0].contiguous() if len(gains) == 1 else torch.stack(gradients).mean(dim=0)
        return _mean(gains), self.threat.in_band(gradient)

    @cached_property
    def _retimed_objectives(self) -> dict[Pipeline, Objective]:
        """An objective may remember where each word lies, which differs behind a change of speed."""
        retimed = (path for path in self.pipelines if not all(own.keeps_timing for own in path.defenses))
        return {path: self.objective.for_one_run() for path in retimed}

    def _differentiate(self, pipeline: Pipeline, delta: Tensor, rows: list[int]) -> tuple[Gain, Tensor]:
        with torch.enable_grad():
            variable = delta.detach().requires_grad_()
            gain = self._gain(pipeline, variable, rows)
        if not gain.values.requires_grad:  # the model cuts its own graph
            return gain, torch.zeros_like(delta)
        return gain._replace(values=gain.values.detach()), self.loss_scale.gradient(gain.values, variable)

    def _gain(self, pipeline: Pipeline, delta: Tensor, rows: list[int]) -> Gain:
        signal, size = self.threat.render(delta), len(self.target_batch.ids)
        if self.sees_16_bits and isinstance(signal, Waveforms):
            signal = signal._replace(samples=straight_through(as_16_bit(signal.samples.detach()), signal.samples))
        objective = self._retimed_objectives.get(pipeline, self.objective)
        if len(rows) == size:
            return objective.gain(pipeline, signal, self.target_batch)
        chosen = select_rows(signal, rows), self.target_batch.select(rows)
        values, promising, error_scores, _ = objective.gain(pipeline, *chosen)
        places, hopeful = (self.target_batch.lengths.new_tensor(rows),), set(compress(rows, promising or ()))
        return Gain(
            values.new_zeros(size).index_put(places, values),
            [row in hopeful for row in range(size)],
            None if error_scores is None else error_scores.new_zeros(size).index_put(places, error_scores),
        )


def _mean(gains: Sequence[Gain]) -> Gain:
    if len(gains) == 1:
        return gains[0]
    error_scores = [gain.error_scores for gain in gains if gain.error_scores is not None]
    return Gain(
        torch.stack([gain.values for gain in gains]).mean(dim=0),
        [all(hopes) for hopes in zip(*(gain.promising or () for gain in gains), strict=True)],
        torch.stack(error_scores).mean(dim=0) if error_scores else None,
    )
