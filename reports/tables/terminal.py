"""What the commands print of a report."""

import re
import textwrap
from collections.abc import Iterable

from mishear.reports.analysis.budget_words import explain_budgets
from mishear.reports.analysis.checks import format_checks
from mishear.reports.analysis.comparison import Comparison, Group
from mishear.reports.analysis.finding import finding_of
from mishear.reports.tables.captions import describe, measures_explained, notes
from mishear.reports.tables.history import history_table
from mishear.reports.tables.overview import overview_table
from mishear.reports.tables.results import format_details
from mishear.reports.tables.table import Table, as_text

_COLUMNS = 100


def format_overview(comparison: Comparison) -> str:
    """Return the title, and for each group of evaluations its finding, its one table and the notes on that."""
    blocks = [wrapped([comparison.title]), *map(_group, comparison.groups)]
    if histories := {run.name: run.history for run in comparison.runs if run.history}:
        blocks.append(as_text(history_table(histories)))
    return "\n\n".join(filter(None, [*blocks, wrapped(comparison.other_remarks)]))


def format_every_measure(comparison: Comparison) -> str:
    """Return what the overview leaves out: a table for each measure, the models' training, and every check."""
    blocks = [format_details(group.cells) for group in comparison.groups]
    if any(run.histories for run in comparison.runs if run.results):
        blocks.append(as_text(history_table(comparison.histories)))
    return "\n\n".join(filter(None, [*blocks, format_checks(comparison.checks)]))


def wrapped(paragraphs: Iterable[str]) -> str:
    """Fit each paragraph to a terminal, without breaking a name."""
    return "\n".join(textwrap.fill(own, _COLUMNS, break_long_words=False, break_on_hyphens=False) for own in paragraphs)


def in_terminal(table: Table) -> str:
    """Render a table with each interval beside its number, or below it if that would be too wide."""
    header, *rows = _with_short_intervals(table)
    if max(map(len, (beside := as_text(Table(table.title, [header, *rows]))).splitlines())) <= _COLUMNS:
        return beside
    lines = [[value.partition("\n")[part] for value in row] for row in rows for part in (0, 2)]
    return as_text(Table(table.title, [header, *filter(any, lines)]))


def _with_short_intervals(table: Table) -> list[list[str]]:
    return [[re.sub(r"(\n[\d.]+) to (?=\d)", r"\1-", value) for value in row] for row in table.rows]


def _group(group: Group) -> str:
    rows = _with_short_intervals(overview_table(group.cells))
    has_intervals = any("\n" in value for row in rows for value in row[1:])
    below = [measures_explained(group.cells) + " Brackets hold 95% intervals." * has_intervals]
    below += [*explain_budgets(group.headline_cells), *group.remarks, *notes(group.cells)]
    below += [f"Settings: {line}." for line in describe(group.cells).split("\n")]
    return "\n\n".join([wrapped([finding_of(group)]), as_text(Table("", rows)), wrapped(below)])
