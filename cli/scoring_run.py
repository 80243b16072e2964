"""What `evaluate` and `transfer` share: loading pipelines, scoring each, and reporting."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jsonargparse import Namespace
from pytorch_lightning import Trainer

from mishear.attacks.loop import Attack
from mishear.attacks.replay import Replay
from mishear.attacks.threats import THREATS
from mishear.cli.trainer import stoppable
from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.batching import Loader
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.evaluation import RobustnessEvaluation
from mishear.models.catalog import load_recognizer, load_separator
from mishear.models.pipeline import Pipeline
from mishear.reports.figures import draw_figures
from mishear.reports.summary import summarize, write_summary
from mishear.reports.table import format_table
from mishear.scoring.records import RESULTS_FILE, read_results, system_name

log = logging.getLogger(__name__)


class System(NamedTuple):
    recognizer: str
    separator: str | None
    pipeline: Pipeline


def load_systems(recognizers: Sequence[str], separators: Mapping[str, int | None]) -> list[System]:
    """Every recogniser behind every separator, or alone if there is none. A rate of None is the file's own."""
    if not recognizers:
        raise InputError("recognizer lists no model")
    fronts = {name: load_separator(name, rate) for name, rate in separators.items()}
    backs = {name: load_recognizer(name) for name in recognizers}
    names: list[str | None] = [*fronts] or [None]
    return [System(back, front, Pipeline(backs[back], fronts.get(front or ""))) for front in names for back in backs]


def score(
    trainer: Trainer,
    system: System,
    attacks: Sequence[Attack | Replay],
    data: SpeechDataModule,
    options: Namespace,
    saved_ids: Collection[str],
) -> None:
    folder, speech, loader = Path(options.out).expanduser(), data.speech(data.test_split), Loader(**options.loader)
    # Where clips run one at a time anyway, a batch would only hold more memory and delay its finished rows.
    data.loader = loader if system.pipeline.gains_from_batches else replace(loader, batch_size=1)
    amount = f"{len(speech)} {'mixtures' if system.separator else 'utterances'} ({sum(speech.seconds) / 60:.1f} min)"
    log.info("Evaluating %s on %s.", system_name(system.recognizer, system.separator), amount)
    if system.pipeline.separator is not None and system.pipeline.separator.sample_rate != SAMPLE_RATE:
        log.info("The separator runs at %d Hz; --separator_rate overrides that.", system.pipeline.separator.sample_rate)
    module = RobustnessEvaluation(system.recognizer, system.pipeline, attacks, folder, saved_ids, system.separator)
    with stoppable(trainer, f"the finished rows are in {folder / RESULTS_FILE}"):
        trainer.test(module, data, verbose=False)


def report(folder: Path) -> None:
    results = read_results(folder)
    cells = summarize(results)
    print(format_table(cells, THREATS[cells[0].threat].holds_silence_from), flush=True)
    write_summary(cells, folder)
    draw_figures(cells, results, folder)
    log.info("Results, figures and audio are in %s.", folder)


def example_id(data: SpeechDataModule) -> str:
    """A clip of median length, whose audio is always kept for the figures."""
    speech = data.speech(data.test_split)
    by_length = sorted(zip(speech.seconds, (utterance.id for utterance in speech.utterances), strict=True))
    return by_length[len(by_length) // 2][1]
