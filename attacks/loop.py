"""The one optimisation loop. Every utterance of a batch is attacked as if it were alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mishear.attacks.example import AdversarialExample, Description
from mishear.attacks.gradients import Paths, Probe
from mishear.attacks.objectives import Gain, Objective
from mishear.attacks.rules.base import Iterate, Run, UpdateRule
from mishear.attacks.successes import Keep, Successes
from mishear.attacks.threats import Threat
from mishear.core.batch import Batch
from mishear.core.progress import tracked
from mishear.core.seeding import generator_for
from mishear.core.signals import choose_rows, row_norms, row_peaks, with_norms
from mishear.models.modes import frozen, full_precision
from mishear.models.pipeline import Pipeline

NON_FINITE = "non-finite loss or gradient"
_NUDGE = 0.003  # of the clean input's norm: the start for an objective that has no gradient at zero


@dataclass(frozen=True)
class Attack:
    name: str
    threat: type[Threat]
    objective: Objective
    rule: UpdateRule
    eps: float
    steps: int
    random_start: bool = True
    keep_best: bool = True  # return each utterance's best iterate, for one more forward pass; otherwise the last
    # Which iterate that says the target to return, before any other. None ignores successes.
    keep_success: Keep | None = field(default_factory=Keep)
    warm_up: "Attack | None" = None  # an attack under the same threat, whose result is the start
    paths: Paths = field(default_factory=Paths)
    sees_16_bits: bool = False  # the model gets rounded audio, with the gradient passing straight through
    seed: int = 0

    @property
    def description(self) -> Description:
        names, through = (self.name, self.threat.name, self.objective.name), list(map(str, self.paths.through))
        return Description(*names, self.eps, self.steps, self.rule.step_size, self.seed, through=through or None)

    def __call__(self, pipeline: Pipeline, batch: Batch, start: Tensor | None = None) -> AdversarialExample:
        with attacking(pipeline, batch) as batch:
            probe = self.probe(pipeline, batch)
            if self.eps == 0:
                example = AdversarialExample(probe.threat, probe.threat.zero(), [None] * len(batch.ids))
            else:
                _check_targets(pipeline, probe.aimed, self.objective)
                start = self._start(pipeline, batch, probe.threat) if start is None else start
                example = self._optimize(pipeline, probe, start)
            return example._replace(targets=probe.aimed.texts if self.objective.is_targeted else None)

    def probe(self, pipeline: Pipeline, batch: Batch) -> Probe:
        with full_precision(batch.audio.device):
            aimed = self.objective.aim(pipeline, batch)
        threat = self.threat(pipeline, batch.waveforms, self.eps)
        return Probe(
            self.paths.sampled(pipeline, self.seed), self.objective.for_one_run(), aimed, threat, self.sees_16_bits
        )

    def _optimize(self, pipeline: Pipeline, probe: Probe, delta: Tensor) -> AdversarialExample:
        threat, aimed = probe.threat, probe.aimed
        update = self.rule.begin(Run(threat, self.steps, [generator_for(self.seed, "rule", id) for id in aimed.ids]))
        successes = Successes(self.paths.each(pipeline, "judge"), aimed, threat, self.keep_success)
        best, gains = _Best(delta), []
        always_finite = torch.ones_like(aimed.lengths, dtype=torch.bool)
        ever_moved = torch.full_like(always_finite, not self.rule.needs_gradient)

        for _ in tracked(range(self.steps), self.name, self.steps, "steps"):
            if self.rule.needs_gradient:
                gain, gradient = probe.gain_and_gradient(delta, successes.open_rows)
            else:
                gain, gradient = probe.gain(delta, successes.open_rows), threat.zero()
            gains.append(gain.values)
            best.offer(delta, gain)
            peaks = row_peaks(gradient)
            finite = gain.values.isfinite() & peaks.isfinite()
            gradient = choose_rows(finite, gradient, gradient.new_zeros(()))
            always_finite &= finite
            ever_moved |= finite & (peaks > 0)
            succeeded = successes.verify(delta, gain.promising, len(gains))
            if successes.are_final:
                break
            delta = threat.project(update(Iterate(delta, gain.values, gradient, succeeded, gain.promising)))

        if self.keep_best and not successes.are_final:
            gain = probe.gain(delta, successes.open_rows)
            successes.verify(delta, gain.promising, self.steps)
            delta = best.offer(delta, gain)
        failures = [
            NON_FINITE if not sound else "zero gradient" if not moved else None
            for sound, moved in torch.stack([always_finite | successes.found, ever_moved | successes.found]).T.tolist()
        ]
        curves = zip((-torch.stack(gains)).T.tolist(), successes.stopped_at, strict=True)
        losses = [curve[:steps] for curve, steps in curves]
        delta = choose_rows(successes.found, successes.delta, threat.deliverable(delta))
        return AdversarialExample(threat, delta, failures, losses=losses, gradient_faults=failures)

    def _start(self, pipeline: Pipeline, batch: Batch, threat: Threat) -> Tensor:
        if self.warm_up is not None:
            return self.warm_up(pipeline, batch).delta
        if not self.random_start and not self.objective.is_flat_when_clean:
            return threat.zero()
        start = threat.random([generator_for(self.seed, utterance) for utterance in batch.ids])
        return start if self.random_start else threat.project(with_norms(start, _NUDGE * row_norms(threat.center)))


@contextmanager
def attacking(pipeline: Pipeline, batch: Batch) -> Iterator[Batch]:
    with torch.inference_mode(False), torch.no_grad(), frozen(pipeline, batch.audio.device):
        # Tensors made under inference mode, as in Lightning's validation, cannot enter a graph. Copies can.
        yield batch.select(range(len(batch.ids)))


class _Best:
    """Each utterance's iterate with the most errors, where the objective counts them, and then the highest gain."""

    def __init__(self, delta: Tensor) -> None:
        self.delta = delta
        self.gain = self.errors = delta.new_full((len(delta),), -torch.inf)

    def offer(self, delta: Tensor, gain: Gain) -> Tensor:
        better = gain.values > self.gain
        if gain.errors is not None:
            better = torch.where(gain.errors == self.errors, better, gain.errors > self.errors)
            self.errors = torch.where(better, gain.errors, self.errors)
        self.delta, self.gain = choose_rows(better, delta, self.delta), torch.where(better, gain.values, self.gain)
        return self.delta


def _check_targets(pipeline: Pipeline, aimed: Batch, objective: Objective) -> None:
    if objective.is_targeted:
        for texts, samples in zip(aimed.texts, aimed.lengths.tolist(), strict=True):
            for text in set(texts):
                pipeline.recognizer.check_text(text, samples)
