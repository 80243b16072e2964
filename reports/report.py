"""Everything that derives from a run's rows."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mishear.reports.cell import Cell
from mishear.reports.checks import Check, format_checks, run_checks
from mishear.reports.figures import draw_figures
from mishear.reports.summary import summarize, write_summary
from mishear.reports.table import format_table
from mishear.scoring.records import CONTROLS_FILE, Result, read_results

CHECKS_FILE = "checks.txt"


@dataclass(frozen=True)
class Report:
    """Printing it gives the tables and the checks."""

    results: list[Result]  # one for each utterance, model and budget
    cells: list[Cell]  # one for each model and budget
    checks: list[Check]
    table: str

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.table, format_checks(self.checks)]))


def write_report(folder: Path, holds_silence: Callable[[float], bool]) -> Report:
    results = read_results(folder)
    controls = read_results(folder, CONTROLS_FILE) if (folder / CONTROLS_FILE).exists() else []
    cells, checks = summarize(results), run_checks(results, controls, holds_silence)
    write_summary(cells, folder)
    if checks:
        (folder / CHECKS_FILE).write_text(format_checks(checks) + "\n", encoding="utf-8")
    draw_figures(cells, results, folder)
    return Report(results, cells, checks, format_table(cells, holds_silence))
