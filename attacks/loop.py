"""The one optimisation loop. Every utterance of a batch is attacked as if it were alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from mishear.attacks.example import AdversarialExample, Description
from mishear.attacks.gradients import ChannelPaths, GradientEstimator
from mishear.attacks.objectives import Gain, Objective
from mishear.attacks.rules.base import Iterate, Run, UpdateRule
from mishear.attacks.successes import Keep, Successes
from mishear.attacks.threats import Prefix, Threat
from mishear.attacks.threats.prefix import room_for, with_room
from mishear.attacks.watching import Candidate, Watcher
from mishear.core.batch import Batch
from mishear.core.progress import tracked
from mishear.core.seeding import generator_for
from mishear.core.signals import choose_rows, row_norms, row_peaks, with_norms
from mishear.models.modes import frozen, full_precision
from mishear.models.pipeline import Pipeline

NON_FINITE = "non-finite loss or gradient"
_NUDGE = 0.003  # of the clean input's norm: the start for an objective that has no gradient at zero


@dataclass(frozen=True)
class AttackLoop:
    """Any threat, objective and update rule, run on any pipeline. Each named attack is one or several of these."""

    name: str
    threat: type[Threat]
    objective: Objective
    rule: UpdateRule
    eps: float
    steps: int
    paths: ChannelPaths = field(default_factory=ChannelPaths)
    seed: int = 0
    random_start: bool = False
    keep_best: bool = True  # return each utterance's best iterate, for one more forward pass; otherwise the last
    # Which iterate that says the target to return, before any other. None ignores successes.
    keep_success: Keep | None = field(default_factory=Keep)
    warm_up: "AttackLoop | None" = None  # an attack on the same values, whose result is the start
    sees_16_bits: bool = False  # the model gets rounded audio, with the gradient passing straight through

    @property
    def description(self) -> Description:
        names, through = (self.name, self.threat.name, self.objective.name), list(map(str, self.paths.through))
        return replace(
            Description(*names, self.eps, self.steps, self.rule.step_size, self.seed, through=through or None),
            eps_is_snr=self.threat.eps_is_snr,
            holds_silence=self.threat.holds_silence(self.eps),
            takes_gradient=self.rule.needs_gradient,
        )

    def __call__(self, pipeline: Pipeline, batch: Batch, start: Tensor | None = None) -> AdversarialExample:
        with attacking(pipeline, batch) as batch:
            estimator = self.estimator(pipeline, batch)
            if self.eps == 0:
                example = AdversarialExample(estimator.threat, estimator.threat.zero(), [None] * len(batch.ids))
            else:
                _check_targets(pipeline, estimator.target_batch, self.objective)
                start = self._start(pipeline, batch, estimator.threat) if start is None else start
                example = self._optimize(pipeline, estimator, start)
            return example._replace(targets=estimator.target_batch.texts if self.objective.is_targeted else None)

    def estimator(self, pipeline: Pipeline, batch: Batch) -> GradientEstimator:
        """Return what measures this attack's gain and gradient on the batch."""
        batch = with_room(batch, room_for(self.threat.name, self.eps))
        with full_precision(batch.audio.device):
            target_batch = self.objective.make_target_batch(pipeline, batch)
        threat = self.threat(pipeline, batch.waveforms, self.eps)
        paths = [path.for_one_attack() for path in self.paths.sampled(pipeline, self.seed)]
        return GradientEstimator(paths, self.objective.for_one_run(), target_batch, threat, self.sees_16_bits)

    def _optimize(self, pipeline: Pipeline, estimator: GradientEstimator, delta: Tensor) -> AdversarialExample:
        threat, target_batch = estimator.threat, estimator.target_batch
        generators = [generator_for(self.seed, "rule", utterance) for utterance in target_batch.ids]
        update = self.rule.begin(Run(threat, self.steps, generators))
        successes = Successes(self.paths.each(pipeline, "judge"), target_batch, threat, self.keep_success)
        best, gains = _Best(delta), []
        always_finite = torch.ones_like(target_batch.lengths, dtype=torch.bool)
        ever_moved = torch.full_like(always_finite, not self.rule.needs_gradient)

        for _ in tracked(range(self.steps), self.name, self.steps, "steps", only_in_a_job=True):
            if self.rule.needs_gradient:
                gain, gradient = estimator.gain_and_gradient(delta, successes.open_rows)
            else:
                gain, gradient = estimator.gain(delta, successes.open_rows), threat.zero()
            gains.append(gain.values)
            best.offer(delta, gain)
            peaks = row_peaks(gradient)
            finite = gain.values.isfinite() & peaks.isfinite()
            gradient = choose_rows(finite, gradient, gradient.new_zeros(()))
            always_finite &= finite
            ever_moved |= finite & (peaks > 0)
            succeeded = successes.verify(delta, gain.promising, len(gains))
            if watcher := Watcher.current.get():
                kept = choose_rows(successes.found, successes.delta, best.delta)
                targets = target_batch.texts[0] if self.objective.is_targeted else None
                watcher.see(best, Candidate(self.eps, threat, kept, targets))
            if not successes.open_rows:
                break
            delta = threat.project(update(Iterate(delta, gain.values, gradient, succeeded, gain.promising)))

        if self.keep_best and successes.open_rows:
            gain = estimator.gain(delta, successes.open_rows)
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
            return threat.project(self.warm_up(pipeline, batch).delta)
        is_random = self.random_start or isinstance(threat, Prefix)  # a spectrum has no gradient in digital silence
        if not is_random and not self.objective.is_flat_when_clean:
            return threat.zero()
        start = threat.random([generator_for(self.seed, utterance) for utterance in batch.ids])
        return start if is_random else threat.project(with_norms(start, _NUDGE * row_norms(threat.center)))


@contextmanager
def attacking(pipeline: Pipeline, batch: Batch) -> Iterator[Batch]:
    """Freeze the pipeline, and yield a copy of the batch that can enter a graph whatever the caller's grad mode."""
    with torch.inference_mode(False), torch.no_grad(), frozen(pipeline, batch.audio.device):
        # Tensors made under inference mode, as in Lightning's validation, cannot enter a graph. Copies can.
        yield batch.select(range(len(batch.ids)))


class _Best:
    """Each utterance's iterate with the most harm, where the objective measures it, and then the highest gain."""

    def __init__(self, delta: Tensor) -> None:
        self.delta = delta
        self.gain = self.error_scores = delta.new_full((len(delta),), -torch.inf)

    def offer(self, delta: Tensor, gain: Gain) -> Tensor:
        better = gain.values > self.gain
        if gain.error_scores is not None:
            better = torch.where(gain.error_scores == self.error_scores, better, gain.error_scores > self.error_scores)
            self.error_scores = torch.where(better, gain.error_scores, self.error_scores)
        self.delta, self.gain = choose_rows(better, delta, self.delta), torch.where(better, gain.values, self.gain)
        return self.delta


def _check_targets(pipeline: Pipeline, target_batch: Batch, objective: Objective) -> None:
    if objective.is_targeted:
        for texts, samples in zip(target_batch.texts, target_batch.lengths.tolist(), strict=True):
            for text in set(texts):
                pipeline.recognizer.check_text(text, samples)
