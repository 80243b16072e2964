"""The one kind of table, and its renderers for text, Markdown and LaTeX. The page's is a macro in `parts.html`."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_LATEX_SYMBOLS = (
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # after a row's end they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\textquotedbl{}"}
)
_LATEX_STACK = r"\begin{tabular}[t]{@{}r@{}}%s\\\scriptsize %s\end{tabular}"  # a number above its interval


class Table(NamedTuple):
    """Rows of text under a title, which may be empty.

    The first row is the header, and the first column names the rows. A value may have its interval on a second line.
    """

    title: str
    rows: Sequence[Sequence[str]]


def as_text(*tables: Table) -> str:
    """Render tables for a terminal, one below the other and with their columns in line."""
    widths = [max(map(len, column)) for column in zip(*(row for table in tables for row in table.rows), strict=True)]

    def line(row: Sequence[str]) -> str:
        return "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])

    return "\n\n".join("\n".join(filter(None, [title, *map(line, rows)])) for title, rows in tables)


def as_markdown(table: Table, align_numbers: bool = False) -> str:
    """Render a table whose texts are Markdown already. A short row is filled with empty values."""
    header, *rows = table.rows
    rule = [":--", *["--:"] * (len(header) - 1)] if align_numbers else ["---"] * len(header)
    lines = (markdown_row([*row, *[""] * (len(header) - len(row))]) for row in (header, rule, *rows))
    return "\n\n".join(filter(None, [table.title, "\n".join(lines)]))


def markdown_row(values: Iterable[str]) -> str:
    """Render one more row of a Markdown table, for a job that prints each as it is done."""
    return f"| {' | '.join(values)} |"


def as_latex(table: Table, notes: Sequence[str] = ()) -> str:
    """Render a table of plain texts as a booktabs float that is no wider than the page, with `notes` below it."""

    def value(text: str) -> str:
        number, _, interval = (re.sub(r"(?<!\S)-(?=\d)", "$-$", _latex(part)) for part in text.partition("\n"))
        return _LATEX_STACK % (number, interval) if interval else number

    header, *rows = [" & ".join([_latex(name), *map(value, values)]) + r" \\" for name, *values in table.rows]
    lines = [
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
        *(rf"\par\smallskip{{\raggedright\footnotesize {_latex(note)}\par}}" for note in notes),
        r"\end{table}",
    ]
    return "\n".join(lines)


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
