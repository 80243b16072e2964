"""Each command: its flags become a job's settings, and the job's result is printed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mishear.cli.parsing import parse
from mishear.core.errors import InputError
from mishear.jobs import comparison, inference
from mishear.jobs.benchmarking.job import BenchmarkSettings, run_benchmark
from mishear.jobs.evaluation import EvaluateSettings, run_evaluation
from mishear.jobs.launching.processes import is_first_process
from mishear.jobs.recording_attack import RecordingSettings, score_recording
from mishear.jobs.settings import RunSettings
from mishear.jobs.training import run_training
from mishear.jobs.training_settings import RecognizerSettings
from mishear.jobs.transfer_run import TransferSettings, run_transfer
from mishear.reports.analysis.checks import summarize_checks
from mishear.reports.leaderboard.board import Leaderboard
from mishear.reports.report import Report
from mishear.reports.tables.recording import format_recording
from mishear.run_files.names import FIGURES_FOLDER, MODEL_FILE, PAGE_FILE, SCORECARD_FILE

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Printing:
    """How much of a report a command prints. In Python a `Report` has it all.

    Args:
        details: Also print a table for each measure, and every check. The page always has them.
    """

    details: bool = False


@dataclass(frozen=True)
class _EvaluateFlags(Printing, EvaluateSettings):
    """The flags of `evaluate`."""


@dataclass(frozen=True)
class _BenchmarkFlags(Printing, BenchmarkSettings):
    """The flags of `benchmark`."""


@dataclass(frozen=True)
class _TransferFlags(Printing, TransferSettings):
    """The flags of `transfer`."""


@dataclass(frozen=True)
class _ReportFlags(Printing, comparison.ReportSettings):
    """The flags of `report`."""


def train(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(RecognizerSettings, argv)
    run_training(settings)
    if is_first_process():
        print(folder / MODEL_FILE)


def evaluate(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(_EvaluateFlags, argv)
    _show(run_evaluation(settings), folder, settings)


def benchmark(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(_BenchmarkFlags, argv)
    board = run_benchmark(settings)
    if is_first_process():
        _print(board, settings)
        log.info("The page is %s, and %s is the result to pass on.", folder / PAGE_FILE, folder / SCORECARD_FILE)


def transfer(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(_TransferFlags, argv)
    _show(run_transfer(settings), folder, settings)


def attack(argv: Sequence[str]) -> None:
    settings, folder = _with_folder(RecordingSettings, argv)
    report, _ = score_recording(settings)
    print(format_recording(report.results, folder))
    if (picture := folder / FIGURES_FOLDER / "spectrogram.png").exists():
        print(f"\nPicture: {picture}")
    if settings.checks or any(check.holds is False for check in report.checks):
        print(f"\n{summarize_checks(report.checks)}")


def transcribe(argv: Sequence[str]) -> None:
    for file, text in inference.transcribe(parse(inference.TranscribeSettings, argv)):
        print(f"{file}\t{text}", flush=True)


def separate(argv: Sequence[str]) -> None:
    print(*inference.separate(parse(inference.SeparateSettings, argv)), sep="\n")


def report(argv: Sequence[str]) -> None:
    compared, folder = comparison.compare(settings := parse(_ReportFlags, argv))
    _print(compared, settings)
    log.info("The page is %s, with the tables and figures beside it.", folder / PAGE_FILE)


def _with_folder[S: RunSettings](kind: type[S], argv: Sequence[str]) -> tuple[S, Path]:
    if (folder := (settings := parse(kind, argv)).folder) is None:
        raise InputError("--out is required: a new folder for the run")
    return settings, folder


def _show(scores: Report, folder: Path, printing: Printing) -> None:
    if is_first_process():
        _print(scores, printing)
        log.info("The report is %s, with every measure and the audio.", folder / PAGE_FILE)


def _print(scores: Report | Leaderboard, printing: Printing) -> None:
    print(f"{scores.table}\n\n{scores.details}" if printing.details else scores, flush=True)
