"""What `evaluate`, `attack` and `transfer` share: scoring each pipeline, and reporting."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import jsonargparse
from jsonargparse import Namespace
from pytorch_lightning import Trainer

from mishear.attacks.replay import Replay
from mishear.cli import run_folder, tracking
from mishear.cli.checked_loss import check_loss
from mishear.cli.stopping import stoppable
from mishear.cli.unseen_audio import check_unseen, with_original_signatures
from mishear.core.errors import InputError
from mishear.core.progress import Meter
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.batching import LoaderConfig, Shard
from mishear.datamodules.corpus import Utterance
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.measurement import System
from mishear.lightning_modules.method_changes import set_aside_outdated
from mishear.lightning_modules.ranks import Ranks
from mishear.lightning_modules.robustness_evaluation import Plan, RobustnessEvaluation
from mishear.models.pipeline import Pipeline
from mishear.models.weights import checksum
from mishear.reports.report import Report, write_report
from mishear.reports.wandb_panels import log_evaluation, log_files, never_fatal
from mishear.run_files.facts import LeftOut, RunFacts, update_facts
from mishear.run_files.ledger import Ledger
from mishear.run_files.names import CONFIG_FILE, PAGE_FILE, RESULTS_FILE, SUMMARY_FILE
from mishear.run_files.roster import SCORED, digest_of, read_rosters
from mishear.run_files.rows import FORMAT_VERSION, gather_results
from mishear.run_files.set_aside import set_aside

log = logging.getLogger(__name__)


def score(
    trainer: Trainer,
    work: Sequence[tuple[System, Plan]],
    data: SpeechDataModule,
    parser: jsonargparse.ArgumentParser,
    options: Namespace,
) -> Report | None:
    """Only the first process gets the report."""
    folder, ranks = run_folder.path_of(options), Ranks.of(trainer)
    data.keep_to(read_rosters(folder).get(SCORED, ()))
    speech = data.speech(data.test_split)
    speech.roster = with_original_signatures(speech.roster, options)
    if ranks.is_first:
        check_unseen([system for system, _ in work], speech.roster, data.corpus, options)
    for system, plan in work:
        if any(attack.description.eps and not isinstance(attack, Replay) for attack in plan.attacks):
            has_true_texts = "text" not in options or options.text is not None  # attack can use the model's own
            check_loss(system.recognizer, system.pipeline, speech, trainer.strategy.root_device, has_true_texts)
    remains = "--resume continues after the finished rows" if "resume" in options else f"see {folder / RESULTS_FILE}"
    with (
        run_folder.opened(parser, options, ranks, {SCORED: speech}, _fingerprints(work), data.left_out) as facts,
        tracking.tracked_run(folder, facts, ranks) as dashboard,
    ):
        with stoppable(remains):
            if ranks.is_first:
                facts = _brought_up_to_date(folder, facts, work, speech.utterances)
                data.on_lost = lambda: update_facts(folder, facts, left_out=[*facts.left_out, *data.lost.values()])
            lost: dict[str, LeftOut] = {}
            for system, plan in work:
                lost |= _score_one(trainer, system, plan, data, options)
        if not ranks.is_first:
            return None
        if len(lost) == len(speech):
            raise InputError(f"none of the {len(lost)} utterances can be read any more; restore them, and add --resume")
        # Every model is to be scored on the same utterances.
        set_aside(folder, "left-out", lambda row: row.id in lost)
        gather_results(folder)
        update_facts(folder, facts, left_out=[*facts.left_out, *lost.values()], is_finished=True)
        report = write_report(folder)
        if dashboard:
            with never_fatal():
                log_evaluation(dashboard, report.cells, report.results, folder)
                log_files(dashboard, "results", [folder / name for name in (CONFIG_FILE, RESULTS_FILE, SUMMARY_FILE)])
        return report


def _brought_up_to_date(
    folder: Path, facts: RunFacts, work: Sequence[tuple[System, Plan]], utterances: Sequence[Utterance]
) -> RunFacts:
    """A run that resumes sheds what an earlier method made, and tries again what it could not read."""
    facts, ids = update_facts(folder, facts, is_finished=False), {utterance.id for utterance in utterances}
    set_aside_outdated(folder, work, utterances, facts.row_version)
    left_out = [item for item in facts.left_out if item.id not in ids]
    return update_facts(folder, facts, row_version=FORMAT_VERSION, left_out=left_out)


def _fingerprints(work: Sequence[tuple[System, Plan]]) -> dict[str, str]:
    fingerprints = {f"the model {s.name}": f"#{checksum(s.pipeline.state_dict())[:8]}" for s, _ in work}
    replays = [attack for attack in work[0][1].attacks if isinstance(attack, Replay)]
    if files := [replay.folder / str(row.audio) for replay in replays for row in replay.rows.values()]:
        fingerprints["the attacked audio"] = digest_of(len(files), sorted(crc32(file.read_bytes()) for file in files))
    return fingerprints


def _score_one(
    trainer: Trainer, system: System, plan: Plan, data: SpeechDataModule, options: Namespace
) -> dict[str, LeftOut]:
    """Returns the utterances that could no longer be read, and so lack rows."""
    folder, ranks, speech = run_folder.path_of(options), Ranks.of(trainer), data.speech(data.test_split)
    if ranks.is_first:
        gather_results(folder)
    ranks.wait()
    module = RobustnessEvaluation(system, plan, Ledger(folder, system.name))
    data.loader, data.shard = loader_for(system.pipeline, options), Shard(*ranks)
    data.finished_ids = {utterance.id for utterance in speech.utterances if module.is_finished(utterance.id)}
    _announce(system, speech.seconds, len(data.finished_ids))
    if len(data.finished_ids) < len(speech):
        own_seconds = sum(speech.seconds[index] for key in data.test_dataloader().sampler for index in key.indices)
        with Meter("evaluating", own_seconds, "s of audio") as meter:
            module.on_progress = meter.advance
            trainer.test(module, data, verbose=False)
    unfinished = {name: item for name, item in data.lost.items() if not module.is_finished(name)}
    return {name: item for own in ranks.gathered(unfinished) for name, item in own.items()}


def _announce(system: System, seconds: Sequence[float], finished: int) -> None:
    kind = "mixture" if system.separator else "utterance"
    amount = f"{len(seconds)} {kind}{'s' * (len(seconds) > 1)} ({sum(seconds) / 60:.1f} min)"
    log.info("Evaluating %s on %s%s.", system.name, amount, f", of which {finished} are done" * bool(finished))
    if system.pipeline.separator is not None and system.pipeline.separator.sample_rate != SAMPLE_RATE:
        log.info("The separator runs at %d Hz; --separator_rate overrides that.", system.pipeline.separator.sample_rate)


def loader_for(pipeline: Pipeline, options: Namespace) -> LoaderConfig:
    """Where clips run one at a time anyway, a batch would only hold more memory and delay its finished rows."""
    loader = LoaderConfig(**options.get("loader", {}))
    return loader if pipeline.gains_from_batches else replace(loader, batch_size=1)


def show(report: Report | None, options: Namespace) -> None:
    if report is not None:
        print(report, flush=True)
        log.info("The report is %s, beside the results and the audio.", run_folder.path_of(options) / PAGE_FILE)


def example_id(data: SpeechDataModule) -> str:
    """A clip of median length, whose audio is always kept for the figures."""
    speech = data.speech(data.test_split)
    by_length = sorted(zip(speech.seconds, (utterance.id for utterance in speech.utterances), strict=True))
    return by_length[len(by_length) // 2][1]
