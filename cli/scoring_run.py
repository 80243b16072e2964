"""What `evaluate`, `attack` and `transfer` share: scoring each pipeline, and reporting."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import jsonargparse
from jsonargparse import Namespace
from pytorch_lightning import Trainer

from mishear.cli import run_folder, tracking
from mishear.cli.stopping import stoppable
from mishear.cli.traits import TRAITS
from mishear.core.progress import Meter
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.batching import Loader, Shard
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.evaluation import Plan, RobustnessEvaluation
from mishear.lightning_modules.ledger import Ledger
from mishear.lightning_modules.measurement import System
from mishear.lightning_modules.ranks import Ranks
from mishear.models.pipeline import Pipeline
from mishear.models.weights import checksum
from mishear.reports.page import PAGE_FILE
from mishear.reports.report import Report, write_report
from mishear.reports.summary_file import SUMMARY_FILE
from mishear.reports.wandb_panels import log_evaluation, log_files, never_fatal
from mishear.scoring.records import RESULTS_FILE, gather_results
from mishear.scoring.run_config import CONFIG_FILE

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
    fingerprints = {"the data": data.speech(data.test_split).fingerprint}
    fingerprints |= {f"the model {s.name}": f"#{checksum(s.pipeline.state_dict())[:8]}" for s, _ in work}
    remains = "--resume continues after the finished rows" if "resume" in options else f"see {folder / RESULTS_FILE}"
    with (
        run_folder.opened(parser, options, ranks, fingerprints, data.left_out) as facts,
        tracking.tracked_run(folder, facts, ranks) as dashboard,
    ):
        with stoppable(remains):
            for system, plan in work:
                _score_one(trainer, system, plan, data, options)
        if not ranks.is_first:
            return None
        gather_results(folder)
        run_folder.mark_finished(folder, facts)
        report = write_report(folder, TRAITS)
        if dashboard:
            with never_fatal():
                log_evaluation(dashboard, report.cells, report.results, folder)
                log_files(dashboard, "results", [folder / name for name in (CONFIG_FILE, RESULTS_FILE, SUMMARY_FILE)])
        return report


def _score_one(trainer: Trainer, system: System, plan: Plan, data: SpeechDataModule, options: Namespace) -> None:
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


def _announce(system: System, seconds: Sequence[float], finished: int) -> None:
    kind = "mixture" if system.separator else "utterance"
    amount = f"{len(seconds)} {kind}{'s' * (len(seconds) > 1)} ({sum(seconds) / 60:.1f} min)"
    log.info("Evaluating %s on %s%s.", system.name, amount, f", of which {finished} are done" * bool(finished))
    if system.pipeline.separator is not None and system.pipeline.separator.sample_rate != SAMPLE_RATE:
        log.info("The separator runs at %d Hz; --separator_rate overrides that.", system.pipeline.separator.sample_rate)


def loader_for(pipeline: Pipeline, options: Namespace) -> Loader:
    """Where clips run one at a time anyway, a batch would only hold more memory and delay its finished rows."""
    loader = Loader(**options.get("loader", {}))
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
