"""The tables as Markdown and as LaTeX. In both, a name is text and never markup."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mishear.core.files import write_file
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.finding import findings
from mishear.reports.tables.captions import describe, notes, reading_hints
from mishear.reports.tables.history import history_table
from mishear.reports.tables.table import Table, detail_tables, main_table
from mishear.run_files.names import LATEX_FILE, MARKDOWN_FILE

_MARKDOWN_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.")
_MARKDOWN_LIST = re.compile(r"^(\d*)([-+=.)])")
_LATEX_SYMBOLS = (
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # after a row's end they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\textquotedbl{}"}
)
_LATEX_STACK = r"\begin{tabular}[t]{@{}r@{}}%s\\\scriptsize %s\end{tabular}"
_LATEX_HEAD = r"% For \input. The preamble needs \usepackage[T1]{fontenc} and \usepackage{booktabs,graphicx}."


class _Section(NamedTuple):
    title: str
    introduction: list[str]
    tables: list[Table]
    notes: list[str]


def write_tables(comparison: Comparison, folder: Path) -> None:
    sections = list(_sections(comparison))
    markdown = ["# Results", *map(_markdown_paragraph, findings(comparison))]
    latex = [_LATEX_HEAD]
    for section in sections:
        markdown += [f"## {_markdown(section.title)}", *map(_markdown_paragraph, section.introduction)]
        markdown += [*map(_markdown_table, section.tables), *map(_markdown_paragraph, section.notes)]
        for place, table in enumerate(section.tables):
            remarks = [*section.introduction, *section.notes] if place == 0 else []
            latex.append(_latex_table(table, remarks))
    write_file(folder / MARKDOWN_FILE, "\n\n".join(markdown) + "\n")
    write_file(folder / LATEX_FILE, "\n\n".join(latex) + "\n")


def _sections(comparison: Comparison) -> Iterator[_Section]:
    for group in comparison.groups:
        cells = group.cells
        details = [
            table._replace(title=f"{table.title} (spectrogram / 16-bit audio)")
            if reading_hints(cells) and table.title in ("WER %", "CER %")
            else table
            for table in detail_tables(cells)
        ]
        remarks = notes(cells) + group.remarks
        yield _Section(group.title, describe(cells).split("\n"), [main_table(cells), *details], remarks)
    if histories := comparison.histories:
        yield _Section("Training", [], [history_table(histories)], comparison.other_remarks)


def _markdown(text: str) -> str:
    return _MARKDOWN_MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _markdown_paragraph(text: str) -> str:
    return _MARKDOWN_LIST.sub(r"\1\\\2", _markdown(text))


def _markdown_table(table: Table) -> str:
    def value(text: str) -> str:
        number, _, interval = text.partition("\n")
        return _markdown(f"{number} ({interval})" if interval else number)

    header, *rows = [[_markdown(name), *map(value, values)] for name, *values in table.rows]
    lines = [header, [":--", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join([f"### {_markdown(table.title)}\n", *(f"| {' | '.join(line)} |" for line in lines)])


def _latex(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    return re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)  # a pair would be set as one dash or quotation mark


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at a character outside its fonts, so such a one is given by its code point."""
    is_accented_latin = character < "\u0180" and unicodedata.normalize("NFD", character)[0].isascii()
    is_latin_1_letter = "\u00c0" <= character <= "\u00ff"
    if character.isprintable() and (is_accented_latin or is_latin_1_letter):
        return _LATEX_SYMBOLS.get(character, character)
    return f"(U+{ord(character):04X})"


def _latex_table(table: Table, remarks: Sequence[str]) -> str:
    def value(text: str) -> str:
        number, _, interval = (re.sub(r"(?<!\S)-(?=\d)", "$-$", _latex(part)) for part in text.partition("\n"))
        return _LATEX_STACK % (number, interval) if interval else number

    header, *rows = [" & ".join([_latex(name), *map(value, values)]) + r" \\" for name, *values in table.rows]
    return "\n".join(
        [
            r"\begin{table}[!htbp]",
            r"\centering",
            rf"\caption{{{_latex(table.title)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}}",
            *(rf"\par\smallskip{{\raggedright\footnotesize {_latex(remark)}\par}}" for remark in remarks),
            r"\end{table}",
        ]
    )
