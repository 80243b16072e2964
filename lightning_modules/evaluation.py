"""Attacking a pipeline at each budget, with the controls that its figures are checked against."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from pytorch_lightning import LightningModule

from mishear.attacks.example import AdversarialExample, Attacker
from mishear.attacks.threats import Unbounded
from mishear.attacks.universal import Universal
from mishear.core.batch import Batch
from mishear.defenses.transform import Transform
from mishear.lightning_modules.audio_folder import AudioFolder
from mishear.lightning_modules.measurement import Measurement, System
from mishear.models.pipeline import Pipeline
from mishear.scoring.records import CONTROLS_FILE, Result, append_results


@dataclass(frozen=True)
class Plan:
    attacks: Sequence[Attacker]
    saved_ids: Collection[str] = ()  # whose audio is kept
    channels: Sequence[Transform] = ()  # after which the audio is scored again
    controls: Mapping[float, Mapping[str, Attacker]] = field(default_factory=dict)  # by budget and role
    checked_ids: Collection[str] = ()  # which face the controls
    has_true_sources: bool = True


class RobustnessEvaluation(LightningModule):
    """Hosts the attacks on one recogniser, or on one separation chain, and appends their rows in `folder`."""

    def __init__(self, system: System, plan: Plan, folder: Path) -> None:
        super().__init__()
        self.system, self.pipeline = system, system.pipeline
        self.plan = plan
        self.folder = folder
        self.audio = AudioFolder(folder, plan.saved_ids)

    def test_step(self, batch: Batch, batch_index: int) -> dict[str, list[Result]]:
        batch = batch._replace(audio=self.audio.deliver(batch.waveforms, batch.ids, "clean").samples)
        measurement = Measurement(self.system, batch, self.audio, self.plan.has_true_sources)
        finished: list[Result] = []
        for attack in self.plan.attacks:
            results = self._results(attack, measurement)
            append_results(self.folder, results)
            finished += results
            for role, control in self.plan.controls.get(attack.description.eps, {}).items():
                checked = [(row, result) for row, result in enumerate(results) if result.id in self.plan.checked_ids]
                # More steps have nothing to add to a target that was hit.
                if rows := [row for row, result in checked if role != "longer" or not result.says_target]:
                    self._run_control(role, control, batch.select(rows))
        return {"results": finished}

    def on_test_epoch_end(self) -> None:
        for attack in self.plan.attacks:
            if isinstance(attack, Universal) and attack.description.eps:
                place = self.system.place(attack.description)
                attack.save(self.pipeline, self.device, self.folder / "patterns" / f"{place}.safetensors")

    def _results(self, attack: Attacker, measurement: Measurement) -> list[Result]:
        told, started = attack.description, time.perf_counter()
        example = _attempt(attack, self.pipeline, measurement.batch)
        seconds = (time.perf_counter() - started) / len(measurement.batch.ids)
        results = measurement.in_full(told, example, self.plan.channels)
        if self.pipeline.separator is not None and example.losses:
            results = [replace(result, seconds=round(seconds, 2)) for result in results]
        if self.pipeline.defenses and told.eps and told.made_against is None:
            naive = measurement.in_brief(told, _attempt(attack, self.pipeline.undefended(), measurement.batch))
            results = [
                replace(own, naive_hypotheses=other.hypotheses) for own, other in zip(results, naive, strict=True)
            ]
        return results

    def _run_control(self, role: str, control: Attacker, batch: Batch) -> None:
        example = _attempt(control, self.pipeline, batch)
        results = Measurement(self.system, batch, self.audio).in_brief(control.description, example)
        append_results(self.folder, [replace(result, control=role) for result in results], CONTROLS_FILE)


def _attempt(attack: Attacker, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
    try:
        return attack(pipeline, batch)
    except torch.OutOfMemoryError:
        if len(batch.ids) > 1:
            raise  # smaller batches would do
    unchanged = Unbounded(pipeline, batch.waveforms, 0.0)
    return AdversarialExample(unchanged, unchanged.zero(), ["out of device memory"])
