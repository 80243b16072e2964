"""Each command: its flags become a job's settings, and the job's result is printed."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from mishear.cli.parsing import parse
from mishear.core.errors import InputError
from mishear.jobs import comparison, inference
from mishear.jobs.evaluation import EvaluateSettings, run_evaluation
from mishear.jobs.launching.processes import is_first_process
from mishear.jobs.recording_attack import RecordingSettings, score_recording
from mishear.jobs.settings import RunSettings
from mishear.jobs.training import run_training
from mishear.jobs.training_settings import RecognizerSettings
from mishear.jobs.transfer_run import TransferSettings, run_transfer
from mishear.reports.analysis.checks import format_checks
from mishear.reports.report import Report
from mishear.reports.tables.recording import format_recording
from mishear.run_files.names import FIGURES_FOLDER, MODEL_FILE, PAGE_FILE

S = TypeVar("S", bound=RunSettings)

log = logging.getLogger(__name__)


def train(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(RecognizerSettings, argv)
    run_training(settings)
    if is_first_process():
        print(folder / MODEL_FILE)


def evaluate(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(EvaluateSettings, argv)
    _show(run_evaluation(settings), folder)


def transfer(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(TransferSettings, argv)
    _show(run_transfer(settings), folder)


def attack(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(RecordingSettings, argv)
    report, _ = score_recording(settings)
    print(format_recording(report.results, folder))
    if (picture := folder / FIGURES_FOLDER / "spectrogram.png").exists():
        print(f"\nPicture: {picture}")
    if checks := format_checks([check for check in report.checks if settings.checks or check.holds is False]):
        print(f"\n{checks}")


def transcribe(argv: Sequence[str]) -> None:
    for file, text in inference.transcribe(parse(inference.TranscribeSettings, argv)):
        print(f"{file}\t{text}", flush=True)


def separate(argv: Sequence[str]) -> None:
    print(*inference.separate(parse(inference.SeparateSettings, argv)), sep="\n")


def report(argv: Sequence[str]) -> None:
    compared, folder = comparison.compare(parse(comparison.ReportSettings, argv))
    print(compared, flush=True)
    log.info("The page is %s, with the tables and figures beside it.", folder / PAGE_FILE)


def _with_folder(kind: type[S], argv: Sequence[str]) -> tuple[S, Path]:
    if (folder := (settings := parse(kind, argv)).folder) is None:
        raise InputError("--out is required: a new folder for the run")
    return settings, folder


def _show(scores: Report, folder: Path) -> None:
    if is_first_process():
        print(scores, flush=True)
        log.info("The report is %s, beside the results and the audio.", folder / PAGE_FILE)
