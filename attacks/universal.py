"""One perturbation for every utterance, fitted on one set and scored on another."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice, repeat

import torch
from torch import Tensor

from mishear.attacks.attack import Attack
from mishear.attacks.example import AdversarialExample, Description
from mishear.attacks.loop import AttackLoop, attacking
from mishear.attacks.rules.ascent import AdamDirection, AdamRule
from mishear.attacks.threats import Threat
from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.core.progress import tracked
from mishear.core.seeding import generator_for
from mishear.core.signals import SAMPLE_RATE, Waveforms, choose_rows, per_utterance, row_norms, row_peaks
from mishear.models.pipeline import Pipeline

Fitted = tuple[Tensor, str | None]  # a pattern, and why its fitting failed
_PERIOD_SECONDS = 1  # after which the pattern repeats

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Universal(Attack):
    """One pattern for every utterance. It repeats after a second, and says how much of its budget each element uses.

    After Neekhara et al. (2019), Universal Adversarial Perturbations for Speech Recognition Systems, arXiv:1905.03828.
    The first call on a model's weights fits the pattern, on `steps` batches.

    Args:
        fitting: The batches to fit on, such as a `SpeechDataModule`'s training loader.
        relative_step_size: Adam's first learning rate, as a share of the budget.
    """

    name = "universal"
    controls = ("noise",)

    steps: int = 200
    seed: int | None = 0
    fitting: Iterable[Batch] | None = field(default=None, repr=False)
    relative_step_size: float = 0.3
    patterns: dict[object, Fitted] = field(default_factory=dict, repr=False, compare=False)  # those fitted so far

    def build(self, pipeline: Pipeline) -> "PatternAttack":
        if self.fitting is None:
            raise InputError("the attack universal is fitted on one set and scored on another, so it needs evaluate")
        return PatternAttack(self.loop(pipeline, AdamRule(self.relative_step_size)), self.fitting, self.patterns)


@dataclass(frozen=True)
class PatternAttack:
    """Fits and applies a pattern in [-1, 1], with the objective, threat, steps and learning rate of `attack`."""

    attack: AttackLoop
    fitting: Iterable[Batch]
    patterns: dict[object, Fitted]

    @property
    def description(self) -> Description:
        return self.attack.description

    def __call__(self, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
        if self.attack.eps == 0:
            return self.attack(pipeline, batch)
        pattern, failure = self.fitted(pipeline, batch.audio.device)
        with attacking(pipeline, batch) as batch:
            estimator = self.attack.estimator(pipeline, batch)
            delta = estimator.threat.deliverable(estimator.threat.project(_laid_out(pattern, estimator.threat)))
        targets = estimator.target_batch.texts if self.attack.objective.is_targeted else None
        failures = [failure] * len(delta)
        return AdversarialExample(estimator.threat, delta, failures, targets, gradient_faults=failures)

    def key(self, pipeline: Pipeline) -> object:
        """Return the place of this pipeline's pattern in `patterns`."""
        settings = str(self.description), self.attack.objective.texts_to_say(()), id(self.fitting)
        weights = float(sum(weight.detach().sum() for weight in pipeline.parameters()))  # they may train meanwhile
        return pipeline.recognizer, pipeline.separator, pipeline.defenses, settings, repr(weights)

    def fitted(self, pipeline: Pipeline, device: torch.device) -> Fitted:
        """Return the pattern, and why it could not be fitted, if so."""
        if (key := self.key(pipeline)) not in self.patterns:
            log.info("Fitting one perturbation on %d batches.", self.attack.steps)
            with torch.inference_mode(False):
                self.patterns[key] = self._fit(pipeline, device)
        pattern, failure = self.patterns[key]
        return pattern.to(device), failure

    def _fit(self, pipeline: Pipeline, device: torch.device) -> Fitted:
        period = Waveforms.from_clips([torch.zeros(_PERIOD_SECONDS * SAMPLE_RATE, device=device)])
        pattern = self.attack.threat(pipeline, period, self.attack.eps).uniform([generator_for(self.attack.seed)])[0]
        direction, moved = AdamDirection(pattern), False
        batches = islice(chain.from_iterable(repeat(self.fitting)), self.attack.steps)
        for step, batch in enumerate(tracked(batches, "fitting", self.attack.steps, "batches")):
            gradient = self._gradient(pipeline, batch.to(device), pattern)
            rate = self.attack.rule.step_size * (1 + math.cos(math.pi * step / self.attack.steps)) / 2
            pattern, moved = (pattern + rate * direction(gradient)).clamp(-1, 1), moved or bool(gradient.any())
        return pattern, None if moved else "zero or non-finite gradient"

    def _gradient(self, pipeline: Pipeline, batch: Batch, pattern: Tensor) -> Tensor:
        with attacking(pipeline, batch) as batch:
            estimator = self.attack.estimator(pipeline, batch)
            with torch.enable_grad():
                pattern = pattern.detach().requires_grad_()
                delta = _laid_out(pattern, estimator.threat)
            _, gradient = estimator.gain_and_gradient(estimator.threat.project(delta), list(range(len(delta))))
            gradient = choose_rows(row_peaks(gradient).isfinite(), gradient, gradient.new_zeros(()))
            # Every utterance gets an equal say, or those that are already destroyed would decide.
            sizes = row_norms(gradient * estimator.threat.radius).clamp_min(1e-20)
            return torch.autograd.grad(delta, pattern, gradient / per_utterance(sizes, gradient))[0]


def _laid_out(pattern: Tensor, threat: Threat) -> Tensor:
    width = threat.radius.shape[-1]
    return threat.radius * pattern.tile(math.ceil(width / pattern.shape[-1]))[..., :width]
