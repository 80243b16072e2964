"""The one optimisation loop. Every utterance of a batch is attacked as if it were alone."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mishear.attacks.objectives import Objective
from mishear.attacks.rules import UpdateRule
from mishear.attacks.threats import Threat
from mishear.core.batch import Batch
from mishear.core.seeding import generator_for
from mishear.core.signals import Signal, Waveforms, per_utterance
from mishear.models.modes import frozen
from mishear.models.pipeline import Pipeline

# Small gradients vanish in float16 unless the loss is scaled up. An utterance that overflows gets the next scale.
_FLOAT16_SCALES = (2.0**12, 2.0**6, 1.0, 2.0**-6)


class AdversarialExample(NamedTuple):
    threat: Threat
    delta: Tensor
    # Per utterance, why the attack could not work, or None. Such an utterance says nothing about robustness.
    failures: list[str | None]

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
    seed: int = 0

    def __call__(self, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
        with torch.inference_mode(False), torch.no_grad(), frozen(pipeline, batch.audio.device):
            # Tensors made under inference mode, as in Lightning's validation, cannot enter a graph. Copies can.
            batch = batch.select(range(len(batch.ids)))
            threat = self.threat(pipeline, batch.waveforms, self.eps)
            if self.eps == 0:
                return AdversarialExample(threat, threat.zero(), [None] * len(batch.ids))
            self.objective.check(pipeline, batch)
            return self._optimize(pipeline, batch, threat)

    def _optimize(self, pipeline: Pipeline, batch: Batch, threat: Threat) -> AdversarialExample:
        generators = [generator_for(self.seed, utterance) for utterance in batch.ids]
        delta = threat.random(generators) if self.random_start else threat.zero()
        update = self.rule.begin(threat)
        best, best_gain = delta, torch.full_like(batch.lengths, -torch.inf, dtype=torch.float32)
        always_finite = torch.ones_like(batch.lengths, dtype=torch.bool)
        ever_moved = ~always_finite

        for _ in range(self.steps):
            gain, gradient = self._gain_and_gradient(pipeline, batch, threat, delta)
            best, best_gain = _pick(gain > best_gain, delta, best), torch.fmax(gain, best_gain)
            finite = gain.isfinite() & _all_finite(gradient)
            gradient = _pick(finite, gradient, gradient.new_zeros(()))
            always_finite &= finite
            ever_moved |= gradient.flatten(1).any(dim=1)
            delta = threat.project(update(delta, gain, gradient))

        if self.keep_best:
            delta = _pick(self.objective.gain(pipeline, threat.render(delta), batch) > best_gain, delta, best)
        failures = [
            "non-finite loss or gradient" if not sound else "zero gradient" if not moved else None
            for sound, moved in zip(always_finite.tolist(), ever_moved.tolist(), strict=True)
        ]
        return AdversarialExample(threat, delta, failures)

    def _gain_and_gradient(
        self, pipeline: Pipeline, batch: Batch, threat: Threat, delta: Tensor
    ) -> tuple[Tensor, Tensor]:
        def differentiate(scale: float) -> tuple[Tensor, Tensor]:
            with torch.enable_grad():
                variable = delta.detach().requires_grad_()
                gain = self.objective.gain(pipeline, threat.render(variable), batch)
                (gradient,) = torch.autograd.grad(gain, variable, torch.full_like(gain, scale))
            return gain.detach(), gradient / scale

        if not _may_use_float16(delta.device.type):
            return differentiate(1.0)
        gain, gradient = differentiate(_FLOAT16_SCALES[0])
        for scale in _FLOAT16_SCALES[1:]:
            if (finite := _all_finite(gradient)).all():
                break
            gradient = _pick(finite, gradient, differentiate(scale)[1])
        return gain, gradient


def _may_use_float16(device: str) -> bool:
    # Autocast can run cuDNN's RNNs in float16 even when it is asked for bfloat16.
    return torch.is_autocast_enabled(device) and (device == "cuda" or torch.get_autocast_dtype(device) == torch.float16)


def _all_finite(values: Tensor) -> Tensor:
    return values.flatten(1).isfinite().all(dim=1)


def _pick(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(per_utterance(condition, chosen), chosen, otherwise)
