"""`report`: runs compared on one page, with their tables and figures exported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mishear.jobs.scoring_settings import Normalizer
from mishear.jobs.settings import JobSettings
from mishear.reports.analysis.rescoring import under_one_rule
from mishear.reports.analysis.run import open_runs
from mishear.reports.report import Report, export_report
from mishear.run_files.folder import check_unused, first_free


@dataclass(frozen=True, kw_only=True)
class ReportSettings(JobSettings):
    """The arguments of `report`.

    Args:
        runs: The folders of evaluations or training runs.
        out: A new folder. If unset, the one run's own, or for several runs/report.
        normalizer: Score again by this text rule. If unset, the runs' own.
    """

    command = "report"

    runs: Sequence[str] = field(metadata={"positional": "DIR", "several": True})
    out: str | None = None
    normalizer: Normalizer | None = None


def compare(settings: ReportSettings) -> tuple[Report, Path]:
    """Return the report on the runs, and the folder in which its page and exports now are."""
    sources = [Path(name).expanduser() for name in settings.runs]
    if settings.out is not None:
        check_unused(folder := Path(settings.out).expanduser())
    else:
        folder = sources[0] if len(sources) == 1 else first_free("report")
    return export_report(under_one_rule(open_runs(sources), settings.normalizer), folder), folder
