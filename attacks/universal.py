"""One perturbation for every utterance, fitted on one set and scored on another."""

import json
import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from mishear.attacks.example import AdversarialExample, Description
from mishear.attacks.loop import AttackLoop, attacking
from mishear.attacks.rules.ascent import AdamDirection
from mishear.attacks.threats import Threat
from mishear.core.batch import Batch
from mishear.core.errors import check_format_version
from mishear.core.files import write_file
from mishear.core.progress import tracked
from mishear.core.seeding import generator_for
from mishear.core.signals import SAMPLE_RATE, Waveforms, choose_rows, per_utterance, row_norms, row_peaks
from mishear.models.pipeline import Pipeline

FORMAT_VERSION = 1
_PERIOD_SECONDS = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Universal:
    """A pattern in [-1, 1] that repeats after a second. It says how much of its own budget each element uses.

    `attack` gives the objective, the threat, the number of batches to fit on and the learning rate.
    """

    attack: AttackLoop
    fitting: Iterable[Batch]
    _fitted: dict[object, tuple[Tensor, str | None]] = field(default_factory=dict, init=False)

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
        targets, failures = (
            estimator.target_batch.texts if self.attack.objective.is_targeted else None,
            [failure] * len(delta),
        )
        return AdversarialExample(estimator.threat, delta, failures, targets, gradient_faults=failures)

    def fitted(self, pipeline: Pipeline, device: torch.device) -> tuple[Tensor, str | None]:
        """The pattern, and why it could not be fitted, if so."""
        if (key := _key(pipeline)) not in self._fitted:
            log.info("Fitting one perturbation on %d batches.", self.attack.steps)
            with torch.inference_mode(False):
                self._fitted[key] = self._fit(pipeline, device)
        return self._fitted[key]

    def save(self, pipeline: Pipeline, device: torch.device, path: Path) -> None:
        (pattern, failure), description = self.fitted(pipeline, device), self.description
        facts = {
            "format_version": FORMAT_VERSION,
            "threat": description.threat,
            "eps": description.eps,
            "failure": failure,
        }
        write_file(path, safetensors.torch.save({"pattern": pattern.cpu()}, {"mishear": json.dumps(facts)}))

    def load(self, pipeline: Pipeline, device: torch.device, path: Path) -> None:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()["mishear"])
            check_format_version(path, facts["format_version"], FORMAT_VERSION)
            self._fitted[_key(pipeline)] = file.get_tensor("pattern").to(device), facts.get("failure")

    def _fit(self, pipeline: Pipeline, device: torch.device) -> tuple[Tensor, str | None]:
        period = Waveforms.from_clips([torch.zeros(_PERIOD_SECONDS * SAMPLE_RATE, device=device)])
        pattern = self.attack.threat(pipeline, period, self.attack.eps).uniform([generator_for(self.attack.seed)])[0]
        direction, moved = AdamDirection(pattern), False
        for step, batch in enumerate(tracked(self._batches(device), "fitting", self.attack.steps, "batches")):
            gradient = self._gradient(pipeline, batch, pattern)
            rate = self.attack.rule.step_size * (1 + math.cos(math.pi * step / self.attack.steps)) / 2
            pattern, moved = (pattern + rate * direction(gradient)).clamp(-1, 1), moved or bool(gradient.any())
        return pattern, None if moved else "zero or non-finite gradient"

    def _batches(self, device: torch.device) -> Iterator[Batch]:
        return (batch.to(device) for batch in islice(chain.from_iterable(repeat(self.fitting)), self.attack.steps))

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


def _key(pipeline: Pipeline) -> object:
    return pipeline.recognizer, pipeline.separator, pipeline.defenses


def _laid_out(pattern: Tensor, threat: Threat) -> Tensor:
    width = threat.radius.shape[-1]
    return threat.radius * pattern.tile(math.ceil(width / pattern.shape[-1]))[..., :width]
