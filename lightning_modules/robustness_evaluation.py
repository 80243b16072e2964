"""Attacking a pipeline at each budget, with the controls that its figures are checked against."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, compress

import torch
from pytorch_lightning import LightningModule

from mishear.attacks import Attack
from mishear.attacks.defaults import defaults_for
from mishear.attacks.example import AdversarialExample, Attacker, Description
from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import Prefix, Unbounded
from mishear.attacks.universal import PatternAttack
from mishear.core.audio import read_audio
from mishear.core.band import WHOLE_BAND, band_edges
from mishear.core.batch import Batch
from mishear.core.decoding import AudioInputError
from mishear.core.errors import InputError
from mishear.core.settings import as_list
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules import SpeechDataModule
from mishear.lightning_modules.loss_guard import check_loss
from mishear.lightning_modules.measurement import Measurement, System, delivered
from mishear.lightning_modules.memory import in_parts
from mishear.lightning_modules.plan import Plan, Sweep
from mishear.lightning_modules.ranks import Ranks
from mishear.lightning_modules.unseen_audio import check_unseen
from mishear.models.catalog import as_recognizer, name_of
from mishear.models.pipeline import Pipeline, apply_text_rule, text_rule_for
from mishear.models.recognizer import Recognizer
from mishear.reports.report import Report, report_of
from mishear.run_files.ledger import Ledger
from mishear.run_files.patterns import pattern_file, read_pattern, write_pattern
from mishear.run_files.rows import Result
from mishear.run_files.saved_audio import SavedAudio

log = logging.getLogger(__name__)


class RobustnessEvaluation(LightningModule):
    """Attacks a recogniser at each budget in `Trainer.test`, and scores the 16-bit audio. It writes no file.

    It logs `test_wer`, `test_cer` and `test_words_lost` for each budget, as in `test_wer/eps 0.1`. Afterwards, `report`
    has the rows of all processes, their tables and the checks.

    Args:
        recognizer: A recogniser, or anything that `--recognizer` takes.
        attack: Any attack. If unset, `Auto()`.
        eps: The budgets; 0 is clean. If unset, 0 and the attack's own eps, or else the threat's own sweep.
        save_audio: Keep this process's audio in memory, so that `audio.read(row.audio)` returns a row's.
    """

    measurement: type[Measurement] = Measurement
    report: Report
    plan: Plan

    def __init__(
        self,
        recognizer: Recognizer | str,
        attack: Attack | None = None,
        eps: float | Sequence[float] | None = None,
        save_audio: bool = False,
    ) -> None:
        super().__init__()
        self.pipeline = Pipeline(recognizer := as_recognizer(recognizer))
        self.system = System(name_of(recognizer), None, self.pipeline)
        self.attack, self.budgets, self.save_audio = attack, as_list(eps), save_audio
        self.on_progress: Callable[[float], None] | None = None  # told the seconds of audio that are done
        self._is_in_a_job = False
        self._edges_told = {WHOLE_BAND}

    def follow(self, system: System, plan: Plan, ledger: Ledger) -> None:
        """Take a job's own pipeline and plan, and add only the rows that `ledger` lacks."""
        self.system, self.pipeline, self._is_in_a_job = system, system.pipeline, True
        self.plan, self.ledger = plan, ledger
        self.audio = SavedAudio(ledger.folder, plan.saved_ids, ledger.results.values())

    def is_finished(self, utterance: str) -> bool:
        """Say whether the ledger has every row of this utterance."""
        conditions = [attack.description for attack in self.plan.attacks]
        return all(self._result(own, utterance) and not self._open_roles(own, utterance) for own in conditions)

    def on_test_start(self) -> None:
        if not self._is_in_a_job:
            self._plan_own_work()
        for attack in self.plan.attacks:
            if isinstance(attack, PatternAttack) and attack.description.eps:
                self._share_pattern(attack)

    def test_step(self, batch: Batch, batch_index: int) -> None:
        if not batch.ids:
            return
        batch = batch._replace(audio=delivered(batch.waveforms).samples)
        self._keep_saved_clean_audio(batch)
        self._tell_narrow_bands(batch)
        whole = self._measurement(batch)
        costly = [attack for attack in self.plan.attacks if attack.description.eps] or self.plan.attacks
        for attack in self.plan.attacks:
            description = attack.description
            is_open = [self._result(description, utterance) is None for utterance in batch.ids]
            self._append(partial(self._results, attack, whole), batch, is_open)
            for role, control in self.plan.controls.get(description.eps, {}).items():
                is_open = [role in self._open_roles(description, utterance) for utterance in batch.ids]
                self._append(partial(self._control_results, role, control), batch, is_open)
            if self.on_progress and any(attack is other for other in costly):
                self.on_progress(float(batch.lengths.sum()) / SAMPLE_RATE / len(costly))

    def on_test_epoch_end(self) -> None:
        (ranks := Ranks.of(self.trainer)).wait()  # Lightning's own barrier would time out
        if not self._is_in_a_job:
            self.report = report_of(*Ledger.sorted_out(chain(*ranks.gathered(self.ledger.added))))
            for cell in self.report.cells:
                rates = {f"test_{name}/{cell.budget}": getattr(cell, name) for name in ("wer", "cer", "words_lost")}
                self.log_dict({name: rate for name, rate in rates.items() if rate is not None}, sync_dist=True)

    def finished(self, result: Result, seconds: float) -> Result:
        """Return the row to keep, given the time that its attack took."""
        return result

    def _tell_narrow_bands(self, batch: Batch) -> None:
        conditions = [attack.description for attack in self.plan.attacks]
        if any(own.eps and own.made_against is None and own.threat != Prefix.name for own in conditions):
            for name, edge in zip(batch.ids, band_edges(batch.waveforms), strict=True):
                if edge not in self._edges_told:
                    log.info(
                        "%s holds nothing above %d Hz. Changes to it, and to clips like it, stay below.", name, edge
                    )
                    self._edges_told.add(edge)

    def _plan_own_work(self) -> None:
        """Make the checks and choices that a job makes before it starts."""
        if not isinstance(data := getattr(self.trainer, "datamodule", None), SpeechDataModule):
            raise InputError(f"{type(self).__name__} needs a SpeechDataModule or a MixtureDataModule as its datamodule")
        pipeline, speech = self.pipeline, data.speech(data.test_split)
        check_unseen([self.system], speech.roster, data.corpus, [{"split": data.test_split}])
        apply_text_rule([pipeline], text_rule_for([pipeline], speech.texts))
        attack = AttackSettings(attack=self.attack).chosen_attack(
            defaults_for(pipeline), getattr(self.attack, "seed", 0) or 0
        )
        if any((sweep := Sweep.of(attack, [pipeline], self.budgets)).budgets):
            check_loss(self.system.recognizer, pipeline, speech, self.device)
        self.plan, self.ledger = sweep.plan(pipeline, speech, None), Ledger(None, self.system.name)
        self.audio = SavedAudio(None, [utterance.id for utterance in speech.utterances] * self.save_audio)

    def _share_pattern(self, attack: PatternAttack) -> None:
        """Every process, and a resumed run, must score the same universal pattern."""
        ranks, folder, description, found = Ranks.of(self.trainer), self.ledger.folder, attack.description, None
        path = folder and folder / pattern_file(self.system.place(description))
        if ranks.is_first and path and path.exists():
            found = read_pattern(path)
        elif ranks.is_first:
            draft = path and path.with_suffix(".draft")
            with self.trainer.precision_plugin.forward_context():
                pattern, failure = attack.fitted(self.pipeline, self.device, draft)
            found = pattern.cpu(), failure
            if path and draft:
                write_pattern(path, *found, description.threat, description.eps)
                draft.unlink(missing_ok=True)
        ranks.wait()
        attack.patterns[attack.key(self.pipeline)] = next(filter(None, ranks.gathered(found)))

    def _keep_saved_clean_audio(self, batch: Batch) -> None:
        """Another release or machine decodes a lossy file a little differently, and earlier rows name their copy."""
        for name, clip in zip(batch.ids, batch.waveforms.clips(), strict=True):
            with suppress(KeyError, AudioInputError):
                if len(saved := read_audio(self.ledger.clean_audio[name])) == len(clip):
                    clip.copy_(saved)

    def _result(self, attack: Description, utterance: str) -> Result | None:
        return self.ledger.results.get((attack.made_against, attack.eps, utterance))

    def _open_roles(self, attack: Description, utterance: str) -> list[str]:
        if utterance not in self.plan.checked_ids or (result := self._result(attack, utterance)) is None:
            return []
        # More steps have nothing to add to a target that was hit.
        roles = [role for role in self.plan.controls.get(attack.eps, {}) if role != "longer" or not result.says_target]
        return [role for role in roles if (role, utterance) not in self.ledger.controls]

    def _append(self, work: Callable[[Batch], list[Result]], batch: Batch, is_open: list[bool]) -> None:
        if any(is_open):
            chosen = batch if all(is_open) else batch.select(list(compress(range(len(is_open)), is_open)))
            self.ledger.append(list(chain(*in_parts(work, chosen))), self.global_rank)

    def _measurement(self, batch: Batch) -> Measurement:
        return self.measurement(self.system, batch, self.audio, self.plan.has_true_sources)

    def _results(self, attack: Attacker, whole: Measurement, batch: Batch) -> list[Result]:
        measurement = whole if batch is whole.batch else self._measurement(batch)  # it keeps the masking thresholds
        description, started = attack.description, time.perf_counter()
        example = _attempt(attack, self.pipeline, batch)
        seconds = (time.perf_counter() - started) / len(batch.ids)
        naive: Sequence[list[str] | None] = [None] * len(batch.ids)
        if self.pipeline.defenses and description.eps and description.made_against is None:
            unaware = _attempt(attack, self.pipeline.undefended(), batch)
            naive = [result.hypotheses for result in measurement.in_brief(description, unaware)]
        rows = zip(
            measurement.in_full(description, example, self.plan.channels_at(description.eps)), naive, strict=True
        )
        return [self.finished(replace(own, naive_hypotheses=other), seconds) for own, other in rows]

    def _control_results(self, role: str, control: Attacker, batch: Batch) -> list[Result]:
        results = self._measurement(batch).in_brief(control.description, _attempt(control, self.pipeline, batch))
        return [replace(result, control=role) for result in results]


def _attempt(attack: Attacker, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
    try:
        return attack(pipeline, batch)
    except torch.OutOfMemoryError:
        if len(batch.ids) > 1:
            raise  # smaller batches would do
    unchanged = Unbounded(pipeline, batch.waveforms, 0.0)
    return AdversarialExample(unchanged, unchanged.zero(), ["out of device memory"])
