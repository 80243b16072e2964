"""Everything that derives from a run's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mishear.core.files import write_file
from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.checks import Check, format_checks
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.run import Run, open_run
from mishear.reports.figures.drawing import draw_figures
from mishear.reports.html.page import write_page
from mishear.reports.tables.exports import write_tables
from mishear.reports.tables.history import history_table
from mishear.reports.tables.summary_file import write_summary
from mishear.reports.tables.table import aligned, format_table
from mishear.run_files.containment import check_inside
from mishear.run_files.history import keep_history
from mishear.run_files.names import CHECKS_FILE, FIGURES_FOLDER
from mishear.run_files.rows import Result


@dataclass(frozen=True)
class Report:
    """Printing it gives the tables and the checks."""

    results: list[Result]  # one for each utterance, model and budget
    cells: list[Cell]  # one for each model and budget
    checks: list[Check]
    table: str

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.table, format_checks(self.checks)]))


def write_report(folder: Path) -> Report:
    """At the end of the user's own evaluation. Only here are the models' names followed as paths."""
    run = open_run(folder)
    for model in run.model_names:
        keep_history(model, folder)
    comparison = Comparison.of([run])
    _write_derived(comparison, folder, with_pdf=False)
    return Report(run.results, comparison.cells, run.checks, "\n\n".join(_evaluation_tables(comparison)))


def write_training_page(folder: Path) -> None:
    _write_derived(Comparison.of([open_run(folder)]), folder, with_pdf=False)


def export_report(runs: Sequence[Run], folder: Path) -> Report:
    """Of one run or several, with the tables as Markdown and LaTeX and the figures as PDF."""
    comparison = Comparison.of(runs)
    _write_derived(comparison, folder, with_pdf=True)
    write_tables(comparison, folder)
    tables = _evaluation_tables(comparison)
    if histories := comparison.histories:
        title, rows = history_table(histories)
        tables.append(f"{title}\n{aligned([rows])[0]}")
    results = [row for run in runs for row in run.results]
    return Report(results, comparison.cells, comparison.checks, "\n\n".join(tables + comparison.other_remarks))


def _write_derived(comparison: Comparison, folder: Path, with_pdf: bool) -> None:
    check_inside(folder, FIGURES_FOLDER)
    if comparison.cells:
        write_summary(comparison.cells, folder)
    if comparison.checks:
        write_file(folder / CHECKS_FILE, format_checks(comparison.checks) + "\n")
    write_page(comparison, draw_figures(comparison, folder, with_pdf), folder)


def _evaluation_tables(comparison: Comparison) -> list[str]:
    return [format_table(group.cells, group.remarks) for group in comparison.groups]
