"""`report`: runs compared on one page, with their tables and figures exported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.settings import as_list
from mishear.jobs.scoring_settings import Normalizer
from mishear.jobs.settings import JobSettings
from mishear.reports.analysis.rescoring import under_one_rule
from mishear.reports.analysis.run import open_runs
from mishear.reports.leaderboard.board import Leaderboard
from mishear.reports.leaderboard.files import is_benchmark, open_scorecards, write_leaderboard
from mishear.reports.report import Report, export_report
from mishear.run_files.folder import check_unused, first_free
from mishear.run_files.naming import Naming


@dataclass(frozen=True, kw_only=True)
class ReportSettings(JobSettings):
    """The arguments of `report`.

    Args:
        runs: The folders of evaluations or training runs; or to rank models, benchmarks' folders or benchmark.json.
        out: A new folder. If unset, the one run's own, or for several runs/report.
        normalizer: Score again by this text rule. If unset, the runs' own.
        title: The report's heading. If unset, the one run's own, or one that names the models and the data.
        label: What to call each recogniser, in the order in which the runs have them. If unset, what its run does.
    """

    command = "report"

    runs: Sequence[str] = field(metadata={"positional": "DIR", "several": True})
    out: str | None = None
    normalizer: Normalizer | None = None
    title: str | None = None
    label: str | Sequence[str] | None = None


def compare(settings: ReportSettings) -> tuple[Report | Leaderboard, Path]:
    """Return the report on the runs, and the folder in which its page and exports now are."""
    sources = [Path(name).expanduser() for name in settings.runs]
    if settings.out is not None:
        check_unused(folder := Path(settings.out).expanduser())
    else:
        folder = sources[0] if len(sources) == 1 and sources[0].is_dir() else first_free("report")
    if any(map(is_benchmark, sources)):
        return _ranked(sources, settings, folder), folder
    runs = under_one_rule(open_runs(sources), settings.normalizer)
    recognizers = list(dict.fromkeys(row.recognizer for run in runs for row in run.results))
    naming = Naming.of(settings.title, as_list(settings.label), recognizers)
    return export_report(runs, folder, naming), folder


def _ranked(sources: Sequence[Path], settings: ReportSettings, folder: Path) -> Leaderboard:
    if settings.normalizer is not None:
        raise InputError("a suite fixes its text rule, so a benchmark takes no --normalizer")
    board = Leaderboard.of(open_scorecards(sources), list(map(str, sources)), settings.title, as_list(settings.label))
    write_leaderboard(board, folder)
    return board
