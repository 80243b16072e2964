"""What `evaluate`, `attack` and `transfer` share: scoring each pipeline, and reporting."""

import logging
from dataclasses import replace
from pathlib import Path

from jsonargparse import Namespace
from pytorch_lightning import Trainer

from mishear.attacks.threats import THREATS
from mishear.cli.trainer import stoppable
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.batching import Loader
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.evaluation import Plan, RobustnessEvaluation
from mishear.lightning_modules.measurement import System
from mishear.models.pipeline import Pipeline
from mishear.reports.report import Report, write_report
from mishear.scoring.records import RESULTS_FILE, system_name

log = logging.getLogger(__name__)


def score(trainer: Trainer, system: System, plan: Plan, data: SpeechDataModule, options: Namespace) -> None:
    folder, speech = Path(options.out).expanduser(), data.speech(data.test_split)
    data.loader = loader_for(system.pipeline, options)
    kind = "mixture" if system.separator else "utterance"
    amount = f"{len(speech)} {kind}{'s' * (len(speech) > 1)} ({sum(speech.seconds) / 60:.1f} min)"
    log.info("Evaluating %s on %s.", system_name(system.recognizer, system.separator), amount)
    if system.pipeline.separator is not None and system.pipeline.separator.sample_rate != SAMPLE_RATE:
        log.info("The separator runs at %d Hz; --separator_rate overrides that.", system.pipeline.separator.sample_rate)
    with stoppable(trainer, f"the finished rows are in {folder / RESULTS_FILE}"):
        trainer.test(RobustnessEvaluation(system, plan, folder), data, verbose=False)


def loader_for(pipeline: Pipeline, options: Namespace) -> Loader:
    """Where clips run one at a time anyway, a batch would only hold more memory and delay its finished rows."""
    loader = Loader(**options.get("loader", {}))
    return loader if pipeline.gains_from_batches else replace(loader, batch_size=1)


def report(options: Namespace, threat: str) -> Report:
    return write_report(Path(options.out).expanduser(), THREATS[threat].holds_silence)


def show(report: Report, options: Namespace) -> None:
    print(report, flush=True)
    log.info("Results, figures and audio are in %s.", Path(options.out).expanduser())


def example_id(data: SpeechDataModule) -> str:
    """A clip of median length, whose audio is always kept for the figures."""
    speech = data.speech(data.test_split)
    by_length = sorted(zip(speech.seconds, (utterance.id for utterance in speech.utterances), strict=True))
    return by_length[len(by_length) // 2][1]
