"""Attacking a pipeline at each budget, with the controls that its figures are checked against."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress

import torch
from pytorch_lightning import LightningModule

from mishear.attacks.example import AdversarialExample, Attacker, Description
from mishear.attacks.threats import Unbounded
from mishear.attacks.universal import Universal
from mishear.core.audio import read_audio
from mishear.core.batch import Batch
from mishear.core.decoding import AudioInputError
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.transform import Transform
from mishear.lightning_modules.measurement import Measurement, System, delivered
from mishear.lightning_modules.memory import in_parts
from mishear.lightning_modules.ranks import Ranks
from mishear.models.pipeline import Pipeline
from mishear.run_files.ledger import Ledger
from mishear.run_files.rows import Result
from mishear.run_files.saved_audio import AudioFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    attacks: Sequence[Attacker]
    saved_ids: Collection[str] = ()  # whose audio is kept
    channels: Sequence[Transform] = ()  # after which the audio is scored again
    controls: Mapping[float, Mapping[str, Attacker]] = field(default_factory=dict)  # by budget and role
    checked_ids: Collection[str] = ()  # which face the controls
    has_true_sources: bool = True


class RobustnessEvaluation(LightningModule):
    """Hosts the attacks on one recogniser, or on one separation chain, and adds the rows that `ledger` lacks."""

    def __init__(self, system: System, plan: Plan, ledger: Ledger) -> None:
        super().__init__()
        self.system, self.pipeline = system, system.pipeline
        self.plan = plan
        self.ledger = ledger
        self.audio = AudioFolder(ledger.folder, plan.saved_ids, ledger.results.values())
        self.on_progress: Callable[[float], None] = lambda seconds: None  # of audio that is done

    def is_finished(self, utterance: str) -> bool:
        conditions = [attack.description for attack in self.plan.attacks]
        return all(
            self.ledger.result(description.made_against, description.eps, utterance)
            and not self._open_roles(description, utterance)
            for description in conditions
        )

    def on_test_start(self) -> None:
        """Every process, and a resumed run, must score the same universal pattern."""
        ranks = Ranks.of(self.trainer)
        for attack in self.plan.attacks:
            if isinstance(attack, Universal) and attack.description.eps:
                path = self.ledger.folder / pattern_file(self.system, attack.description)
                if ranks.is_first and not path.exists():
                    with self.trainer.precision_plugin.forward_context():
                        attack.save(self.pipeline, self.device, path)
                ranks.wait()
                attack.load(self.pipeline, self.device, path)

    def test_step(self, batch: Batch, batch_index: int) -> None:
        if not batch.ids:
            return
        batch = batch._replace(audio=delivered(batch.waveforms).samples)
        self._keep_saved_clean_audio(batch)
        whole = self._measurement(batch)
        costly = [attack for attack in self.plan.attacks if attack.description.eps] or self.plan.attacks
        for attack in self.plan.attacks:
            description = attack.description
            is_open = [
                self.ledger.result(description.made_against, description.eps, utterance) is None
                for utterance in batch.ids
            ]
            self._append(partial(self._results, attack, whole), batch, is_open)
            for role, control in self.plan.controls.get(description.eps, {}).items():
                is_open = [role in self._open_roles(description, utterance) for utterance in batch.ids]
                self._append(partial(self._control_results, role, control), batch, is_open)
            if any(attack is other for other in costly):
                self.on_progress(float(batch.lengths.sum()) / SAMPLE_RATE / len(costly))

    def on_test_epoch_end(self) -> None:
        Ranks.of(self.trainer).wait()  # Lightning's own barrier would time out

    def _keep_saved_clean_audio(self, batch: Batch) -> None:
        """Another release or machine decodes a lossy file a little differently, and earlier rows name their copy."""
        for name, clip in zip(batch.ids, batch.waveforms.clips(), strict=True):
            with suppress(KeyError, AudioInputError):
                if len(saved := read_audio(self.ledger.clean_audio[name])) == len(clip):
                    clip.copy_(saved)

    def _open_roles(self, description: Description, utterance: str) -> list[str]:
        if (
            utterance not in self.plan.checked_ids
            or (result := self.ledger.result(description.made_against, description.eps, utterance)) is None
        ):
            return []
        # More steps have nothing to add to a target that was hit.
        roles = [
            role for role in self.plan.controls.get(description.eps, {}) if role != "longer" or not result.says_target
        ]
        return [role for role in roles if (role, utterance) not in self.ledger.controls]

    def _append(self, work: Callable[[Batch], list[Result]], batch: Batch, is_open: list[bool]) -> None:
        if not any(is_open):
            return
        chosen = batch if all(is_open) else batch.select(list(compress(range(len(is_open)), is_open)))
        self.ledger.append(results := list(chain(*in_parts(work, chosen))), self.global_rank)
        for result in results:  # a mixture takes minutes, so each one gets its own lines
            if result.separator is not None and (result.losses or result.failure) and result.control is None:
                log.info("%s", _outcome(result))

    def _measurement(self, batch: Batch) -> Measurement:
        return Measurement(self.system, batch, self.audio, self.plan.has_true_sources)

    def _results(self, attack: Attacker, whole: Measurement, batch: Batch) -> list[Result]:
        measurement = whole if batch is whole.batch else self._measurement(batch)  # it keeps the masking thresholds
        description, started = attack.description, time.perf_counter()
        example = _attempt(attack, self.pipeline, batch)
        seconds = (time.perf_counter() - started) / len(batch.ids)
        naive: Sequence[list[str] | None] = [None] * len(batch.ids)
        if self.pipeline.defenses and description.eps and description.made_against is None:
            unaware = _attempt(attack, self.pipeline.undefended(), batch)
            naive = [result.hypotheses for result in measurement.in_brief(description, unaware)]
        timed = self.pipeline.separator is not None and example.losses
        return [
            replace(own, seconds=round(seconds, 2) if timed else None, naive_hypotheses=other)
            for own, other in zip(measurement.in_full(description, example, self.plan.channels), naive, strict=True)
        ]

    def _control_results(self, role: str, control: Attacker, batch: Batch) -> list[Result]:
        results = self._measurement(batch).in_brief(control.description, _attempt(control, self.pipeline, batch))
        return [replace(result, control=role) for result in results]


def pattern_file(system: System, description: Description) -> str:
    """Return the place of a universal pattern within a run's folder."""
    return f"patterns/{system.place(description)}.safetensors"


def _attempt(attack: Attacker, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
    try:
        return attack(pipeline, batch)
    except torch.OutOfMemoryError:
        if len(batch.ids) > 1:
            raise  # smaller batches would do
    unchanged = Unbounded(pipeline, batch.waveforms, 0.0)
    return AdversarialExample(unchanged, unchanged.zero(), ["out of device memory"])


def _outcome(result: Result) -> str:
    distortion = "no change" if result.snr_db is None else f"DI {result.snr_db:.1f} dB"
    verdict = result.failure or ("done" if not result.targets else "target hit" if result.says_target else "missed")
    heard = "".join(f"\n  heard: {text}" for text in result.hypotheses)
    return f"{result.id}: {verdict}, {len(result.losses or ())} steps, {distortion}{heard}"
