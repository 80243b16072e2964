"""The one optimisation loop. Every utterance of a batch is attacked as if it were alone."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mishear.attacks.objectives import Gain, Objective
from mishear.attacks.rules import Iterate, UpdateRule
from mishear.attacks.successes import Successes
from mishear.attacks.threats import Threat
from mishear.core.batch import Batch, Transcripts
from mishear.core.seeding import generator_for
from mishear.core.signals import Signal, Waveforms, choose_rows, row_norms, select_rows, with_norms
from mishear.models.modes import frozen, full_precision
from mishear.models.pipeline import Pipeline

# Small gradients vanish in float16 unless the loss is scaled up. An utterance that overflows gets the next scale.
_FLOAT16_SCALES = (2.0**12, 2.0**6, 1.0, 2.0**-6)
_NUDGE = 0.003  # of the clean input's norm: the start for an objective that has no gradient at zero


@dataclass(frozen=True)
class Description:
    """What a result row says of its attack."""

    attack: str
    threat: str
    objective: str
    eps: float
    steps: int
    step_size: float
    seed: int
    made_against: str | None = None


class AdversarialExample(NamedTuple):
    threat: Threat
    delta: Tensor
    # Per utterance, why the attack could not work, or None. Such an utterance says nothing about robustness.
    failures: list[str | None]
    targets: list[Transcripts] | None = None
    # Per utterance, what the attack lowered, at each step that it took.
    losses: list[list[float]] | None = None

    @property
    def signal(self) -> Signal:
        return self.threat.render(self.delta)

    @property
    def audio(self) -> Waveforms:
        return self.threat.to_audio(self.delta)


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
    # Which iterate that says the target to return, before any other. The first ends the attack.
    keep_success: Literal["first", "quietest", "none"] = "first"
    enough_snr: float = math.inf  # in dB; a success this quiet ends the search for the quietest
    warm_up: "Attack | None" = None  # a cheaper attack under the same threat, whose result is the start
    seed: int = 0

    @property
    def description(self) -> Description:
        names = self.name, self.threat.name, self.objective.name
        return Description(*names, self.eps, self.steps, self.rule.step_size, self.seed)

    def __call__(self, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
        with torch.inference_mode(False), torch.no_grad(), frozen(pipeline, batch.audio.device):
            # Tensors made under inference mode, as in Lightning's validation, cannot enter a graph. Copies can.
            batch = batch.select(range(len(batch.ids)))
            threat = self.threat(pipeline, batch.waveforms, self.eps)
            with full_precision(batch.audio.device):
                aimed = self.objective.aim(pipeline, batch)
            if self.eps == 0:
                example = AdversarialExample(threat, threat.zero(), [None] * len(batch.ids))
            else:
                _check_targets(pipeline, aimed, self.objective)
                example = self._optimize(pipeline, aimed, threat, self._start(pipeline, batch, threat))
            return example._replace(targets=aimed.texts if self.objective.is_targeted else None)

    def _optimize(self, pipeline: Pipeline, aimed: Batch, threat: Threat, delta: Tensor) -> AdversarialExample:
        update = self.rule.begin(threat)
        successes = Successes(pipeline, aimed, threat, self.keep_success, self.enough_snr)
        best, best_gain = delta, torch.full_like(aimed.lengths, -torch.inf, dtype=torch.float32)
        always_finite = torch.ones_like(aimed.lengths, dtype=torch.bool)
        ever_moved, gains = ~always_finite, []

        for _ in range(self.steps):
            (gain, promising), gradient = self._gain_and_gradient(pipeline, aimed, threat, delta, successes.open_rows)
            gains.append(gain)
            best, best_gain = choose_rows(gain > best_gain, delta, best), torch.fmax(gain, best_gain)
            peaks = _peaks(gradient)
            finite = gain.isfinite() & peaks.isfinite()
            gradient = choose_rows(finite, gradient, gradient.new_zeros(()))
            always_finite &= finite
            ever_moved |= finite & (peaks > 0)
            succeeded = successes.verify(delta, promising, len(gains))
            if successes.are_final:
                break
            delta = threat.project(update(Iterate(delta, gain, gradient, succeeded)))

        if self.keep_best and not successes.are_final:
            gain, promising = self._gain(pipeline, aimed, threat.render(delta), successes.open_rows)
            successes.verify(delta, promising, self.steps)
            delta = choose_rows(gain > best_gain, delta, best)
        failures = [
            "non-finite loss or gradient" if not sound else "zero gradient" if not moved else None
            for sound, moved in torch.stack([always_finite | successes.found, ever_moved | successes.found]).T.tolist()
        ]
        curves = zip((-torch.stack(gains)).T.tolist(), successes.stopped_at, strict=True)
        losses = [curve[:steps] for curve, steps in curves]
        return AdversarialExample(threat, choose_rows(successes.found, successes.delta, delta), failures, losses=losses)

    def _start(self, pipeline: Pipeline, batch: Batch, threat: Threat) -> Tensor:
        if self.warm_up is not None:
            return self.warm_up(pipeline, batch).delta
        if not self.random_start and not self.objective.is_flat_when_clean:
            return threat.zero()
        start = threat.random([generator_for(self.seed, utterance) for utterance in batch.ids])
        return start if self.random_start else threat.project(with_norms(start, _NUDGE * row_norms(threat.center)))

    def _gain(self, pipeline: Pipeline, aimed: Batch, signal: Signal, rows: list[int]) -> Gain:
        """Only `rows` go through the pipeline. The others are finished, and get a gain of zero."""
        if len(rows) == len(aimed.ids):
            return self.objective.gain(pipeline, signal, aimed)
        values, promising = self.objective.gain(pipeline, select_rows(signal, rows), aimed.select(rows))
        gains = values.new_zeros(len(aimed.ids)).index_put((aimed.lengths.new_tensor(rows),), values)
        hopeful = set(compress(rows, promising or ()))
        return Gain(gains, [row in hopeful for row in range(len(gains))])

    def _gain_and_gradient(
        self, pipeline: Pipeline, aimed: Batch, threat: Threat, delta: Tensor, rows: list[int]
    ) -> tuple[Gain, Tensor]:
        def differentiate(scale: float) -> tuple[Gain, Tensor]:
            with torch.enable_grad():
                variable = delta.detach().requires_grad_()
                gain, promising = self._gain(pipeline, aimed, threat.render(variable), rows)
                (gradient,) = torch.autograd.grad(gain, variable, torch.full_like(gain, scale))
            return Gain(gain.detach(), promising), gradient / scale

        if not _may_use_float16(delta.device.type):
            return differentiate(1.0)
        gain, gradient = differentiate(_FLOAT16_SCALES[0])
        for scale in _FLOAT16_SCALES[1:]:
            if (finite := _peaks(gradient).isfinite()).all():
                break
            gradient = choose_rows(finite, gradient, differentiate(scale)[1])
        return gain, gradient


def _check_targets(pipeline: Pipeline, aimed: Batch, objective: Objective) -> None:
    if objective.is_targeted:
        for texts, samples in zip(aimed.texts, aimed.lengths.tolist(), strict=True):
            for text in set(texts):
                pipeline.recognizer.check_text(text, samples)


def _may_use_float16(device: str) -> bool:
    # Autocast can run cuDNN's RNNs in float16 even when it is asked for bfloat16.
    return torch.is_autocast_enabled(device) and (device == "cuda" or torch.get_autocast_dtype(device) == torch.float16)


def _peaks(values: Tensor) -> Tensor:
    """Each utterance's largest magnitude, or NaN if it holds one."""
    return values.abs().amax(dim=tuple(range(1, values.dim())))
