"""The tables as Markdown and as LaTeX. In both, a name is text and never markup."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mishear.core.files import write_file
from mishear.reports.analysis.budget_words import explain_budgets
from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.finding import findings
from mishear.reports.tables.captions import describe, measures_explained, notes, reading_hints
from mishear.reports.tables.history import history_table
from mishear.reports.tables.overview import overview_table
from mishear.reports.tables.results import detail_tables, main_table
from mishear.reports.tables.table import Table, as_latex, as_markdown
from mishear.run_files.names import LATEX_FILE, MARKDOWN_FILE

_MARKDOWN_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.")
_MARKDOWN_LIST = re.compile(r"^(\d*)([-+=.)])")
_LATEX_ROWS = 32  # with a caption and notes, they fit a page of the article class
_LATEX_HEAD = r"% For \input. The preamble needs \usepackage[T1]{fontenc} and \usepackage{booktabs,graphicx}."


def write_tables(comparison: Comparison, folder: Path) -> None:
    """Write `tables.md` and `tables.tex`, with a section for each group of evaluations and one for training."""
    markdown, latex = [f"# {_escaped(comparison.title)}", *map(markdown_paragraph, findings(comparison))], [_LATEX_HEAD]

    def add_section(title: str, introduction: list[str], tables: list[Table], remarks: list[str]) -> None:
        markdown.extend([f"## {_escaped(title)}", *map(markdown_paragraph, introduction)])
        markdown.extend([*map(markdown_table, tables), *map(markdown_paragraph, remarks)])
        *full, last = _in_pages(tables[0])
        latex.extend([*(as_latex(part, stacks=False) for part in full), as_latex(last, introduction + remarks, False)])
        latex.extend(map(as_latex, tables[1:]))

    for group in comparison.groups:
        tables = [overview_table(group.cells), main_table(group.cells), *_self_explaining_details(group.cells)]
        introduction = [*describe(group.cells).split("\n"), *explain_budgets(group.headline_cells)]
        hints = [measures_explained(group.cells), *(reading_hints(group.cells) if group.cells[0].separator else [])]
        add_section(group.title, introduction, tables, notes(group.cells) + group.remarks + hints)
    if histories := comparison.histories:
        add_section("Training", [], [history_table(histories)], comparison.other_remarks)
    write_file(folder / MARKDOWN_FILE, "\n\n".join(markdown) + "\n")
    write_file(folder / LATEX_FILE, "\n\n".join(latex) + "\n")


def write_plain_tables(title: str, tables: Sequence[Table], notes: Sequence[str], folder: Path) -> None:
    """Write the same two files for tables that share their notes."""
    markdown = [f"# {_escaped(title)}", *map(markdown_table, tables), *map(markdown_paragraph, notes)]
    write_file(folder / MARKDOWN_FILE, "\n\n".join(markdown) + "\n")
    latex = [_LATEX_HEAD, as_latex(tables[0], notes), *map(as_latex, tables[1:])]
    write_file(folder / LATEX_FILE, "\n\n".join(latex) + "\n")


def _in_pages(table: Table) -> Iterator[Table]:
    """A float cannot break across pages. Each part repeats the header, and the heading that it is under."""
    header, *rows = table.rows
    for start in range(0, len(rows), _LATEX_ROWS):
        heading = [row for row in rows[:start] if len(row) == 1][-1:] if len(rows[start]) > 1 else []
        yield Table(table.title + ", continued" * bool(start), [header, *heading, *rows[start : start + _LATEX_ROWS]])


def _self_explaining_details(cells: Sequence[Cell]) -> Iterator[Table]:
    """A table may be copied out alone, so its title must say what a pair of rates means."""
    for title, rows in detail_tables(cells):
        has_pairs = cells[0].separator is None and bool(reading_hints(cells)) and title in ("WER %", "CER %")
        yield Table(title + " (spectrogram / 16-bit audio)" * has_pairs, rows)


def _escaped(text: str) -> str:
    return _MARKDOWN_MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def markdown_paragraph(text: str) -> str:
    """Render a plain text, in which nothing becomes markup."""
    return _MARKDOWN_LIST.sub(r"\1\\\2", _escaped(text))


def markdown_table(table: Table) -> str:
    """Render a table of plain texts under its title, with each interval beside its number."""

    def value(text: str) -> str:
        number, _, interval = text.partition("\n")
        return _escaped(f"{number} ({interval})" if interval else number)

    rows = [[_escaped(name), *map(value, own)] if own else [f"**{_escaped(name)}**"] for name, *own in table.rows]
    return as_markdown(Table(f"### {_escaped(table.title)}", rows), align_numbers=True)
