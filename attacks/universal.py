"""One perturbation for every utterance, fitted on one set and scored on another."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from mishear.attacks.attack import Attack
from mishear.attacks.defaults import Defaults
from mishear.attacks.example import AdversarialExample, Description
from mishear.attacks.fitting import FreshBatches, HardestClips, laid_out
from mishear.attacks.loop import AttackLoop, attacking
from mishear.attacks.rules.ascent import AdamDirection, AdamRule
from mishear.attacks.threats.prefix import PREFIX_SAMPLES, Prefix
from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.core.progress import tracked
from mishear.core.seeding import generator_for
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.models.pipeline import Pipeline
from mishear.run_files.patterns import read_draft, write_draft

Fitted = tuple[Tensor, str | None]  # a pattern, and why its fitting failed
_PERIOD_SECONDS = 1  # after which the pattern repeats
_FOR_A_PREFIX, _FOR_OTHER_THREATS = (800, 0.15), (200, 0.3)  # the steps, and Adam's first rate
_STEPS_BETWEEN_DRAFTS = 10  # so that writing them takes no time beside the steps

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Universal(Attack):
    """One pattern for every utterance. It repeats after a second, and says how much of its budget each element uses.

    After Neekhara et al. (2019), Universal Adversarial Perturbations for Speech Recognition Systems, arXiv:1905.03828.
    The first call on a model's weights fits the pattern, on `steps` batches, or 200. Under the threat prefix the
    pattern is the prefix, and each of the steps, or 800, takes one clip.

    Args:
        fitting: The batches to fit on, such as a `SpeechDataModule`'s training loader.
        relative_step_size: Adam's first learning rate, as a share of the budget. If unset, 0.3, or 0.15 for a prefix.
    """

    name = "universal"
    controls = ("noise",)

    seed: int | None = 0
    fitting: Iterable[Batch] | None = field(default=None, repr=False)
    relative_step_size: float | None = None
    patterns: dict[object, Fitted] = field(default_factory=dict, repr=False, compare=False)  # those fitted so far

    def resolved(
        self, pipelines: Sequence[Pipeline], budgets: Sequence[float] = (), defaults: Defaults | None = None
    ) -> Self:
        steps, step_size = _FOR_A_PREFIX if self.threat == Prefix.name else _FOR_OTHER_THREATS
        own = super().resolved(pipelines, budgets, defaults)
        return replace(own, steps=own.steps or steps, relative_step_size=own.relative_step_size or step_size)

    def build(self, pipeline: Pipeline) -> "PatternAttack":
        if self.fitting is None:
            raise InputError("the attack universal is fitted on one set and scored on another, so it needs evaluate")
        assert self.relative_step_size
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
            delta = estimator.threat.deliverable(estimator.threat.project(laid_out(pattern, estimator.threat)))
        targets = estimator.target_batch.texts if self.attack.objective.is_targeted else None
        failures = [failure] * len(delta)
        return AdversarialExample(estimator.threat, delta, failures, targets, gradient_faults=failures)

    def key(self, pipeline: Pipeline) -> object:
        """Return the place of this pipeline's pattern in `patterns`."""
        settings = str(self.description), self.attack.objective.texts_to_say(()), id(self.fitting)
        weights = float(sum(weight.detach().sum() for weight in pipeline.parameters()))  # they may train meanwhile
        return pipeline.recognizer, pipeline.separator, pipeline.defenses, settings, repr(weights)

    def fitted(self, pipeline: Pipeline, device: torch.device, draft: Path | None = None) -> Fitted:
        """Return the pattern, and why it could not be fitted, if so. A stopped fit goes on from the file `draft`."""
        if (key := self.key(pipeline)) not in self.patterns:
            log.info("Fitting one perturbation in %d steps.", self.attack.steps)
            with torch.inference_mode(False):
                self.patterns[key] = self._fit(pipeline, device, draft)
        pattern, failure = self.patterns[key]
        return pattern.to(device), failure

    def _fit(self, pipeline: Pipeline, device: torch.device, draft: Path | None) -> Fitted:
        attack, is_prefix = self.attack, self.attack.threat is Prefix
        silence = torch.zeros(PREFIX_SAMPLES if is_prefix else _PERIOD_SECONDS * SAMPLE_RATE, device=device)
        threat = attack.threat(pipeline, Waveforms.from_clips([silence]), attack.eps)
        pattern = threat.uniform([generator_for(attack.seed)])[0]
        audio = (HardestClips if is_prefix else FreshBatches)(attack, pipeline, self.fitting, device)
        direction, moved = AdamDirection(pattern), False
        if draft and draft.exists():
            (pattern, direction.mean, direction.square), direction.count = read_draft(draft, device)
            moved = bool(direction.square.any())
            audio.skip(direction.count)
            log.info("Going on from step %d.", direction.count)
        steps = range(direction.count, attack.steps)
        for step in tracked(steps, "fitting", len(steps), "steps"):
            gradient = audio.gradient(pattern, step)
            rate = attack.rule.step_size * (1 + math.cos(math.pi * step / attack.steps)) / 2
            pattern, moved = (pattern + rate * direction(gradient)).clamp(-1, 1), moved or bool(gradient.any())
            if draft and direction.count % _STEPS_BETWEEN_DRAFTS == 0:
                write_draft(draft, torch.stack([pattern, direction.mean, direction.square]), direction.count)
        return pattern, None if moved else "zero or non-finite gradient"
