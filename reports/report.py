"""A run's report: in memory, or as the files that derive from its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

from mishear.core.files import write_file
from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.checks import Check, format_checks, summarize_checks
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.run import Run, open_run
from mishear.reports.tables.exports import write_tables
from mishear.reports.tables.summary_file import write_summary
from mishear.reports.tables.terminal import format_every_measure, format_overview
from mishear.run_files.containment import check_inside
from mishear.run_files.facts import RunFacts
from mishear.run_files.history import keep_history
from mishear.run_files.names import CHECKS_FILE, FIGURES_FOLDER
from mishear.run_files.naming import Naming
from mishear.run_files.rows import Result


@dataclass(frozen=True)
class Report:
    """The outcome of an evaluation. Printing it gives what the commands show: `table`, and a line on the checks."""

    results: list[Result]  # one for each utterance, model and budget
    cells: list[Cell]  # one for each model and budget
    checks: list[Check]
    table: str  # the title, the finding, the one table and its notes
    details: str  # a table for each measure, and every check
    title: str

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.table, summarize_checks(self.checks)]))

    def __repr__(self) -> str:
        return f"<Report of {len(self.results)} results in {len(self.cells)} cells, with {len(self.checks)} checks>"


def report_of(
    results: Sequence[Result],
    controls: Sequence[Result] = (),
    facts: RunFacts | None = None,
    settings: Mapping[str, Any] = MappingProxyType({}),
    naming: Naming | None = None,
) -> Report:
    """Return the report that `write_report` would, from rows in memory. No file is read or written.

    `controls` are the rows of the control attacks, from which the checks come. `facts` and `settings`, whose keys are
    dotted as the flags are, supply the remarks below the tables, such as that the run is unfinished.
    """
    return _report(Comparison.of([Run.of_rows(results, controls, facts, settings)], naming))


def write_report(folder: Path) -> Report:
    """Write an evaluation's summary, checks, figures and page into its folder, and return its report.

    This follows the models' names as paths, to copy their training histories. So call it only on the user's own run,
    and use `export_report` for one that may have come from someone else.
    """
    run = open_run(folder)
    for model in run.model_names:
        keep_history(model, folder)
    comparison = Comparison.of([run])
    _write_derived(comparison, folder, with_pdf=False)
    return _report(comparison)


def write_training_page(folder: Path) -> None:
    """Write a training run's curves and page into its folder."""
    _write_derived(Comparison.of([open_run(folder)]), folder, with_pdf=False)


def export_report(runs: Sequence[Run], folder: Path, naming: Naming | None = None) -> Report:
    """Write the report of one run or several into `folder`, adding Markdown and LaTeX tables and PDF figures."""
    comparison = Comparison.of(runs, naming)
    _write_derived(comparison, folder, with_pdf=True)
    write_tables(comparison, folder)
    return _report(comparison)


def _write_derived(comparison: Comparison, folder: Path, with_pdf: bool) -> None:
    # Imported here, so that a report in memory needs neither matplotlib nor Jinja.
    from mishear.reports.figures.drawing import draw_figures
    from mishear.reports.html.page import write_page

    check_inside(folder, FIGURES_FOLDER)
    if comparison.cells:
        write_summary(comparison.cells, folder)
    if comparison.checks:
        write_file(folder / CHECKS_FILE, format_checks(comparison.checks) + "\n")
    write_page(comparison, draw_figures(comparison, folder, with_pdf), folder)


def _report(comparison: Comparison) -> Report:
    results = [row for run in comparison.runs for row in run.results]
    texts = format_overview(comparison), format_every_measure(comparison)
    return Report(results, comparison.cells, comparison.checks, *texts, comparison.title)
