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
_LATEX_BESIDE = r"%s {\scriptsize(%s)}"


class Table(NamedTuple):
    """Rows of text under a title, which may be empty.

    The first row is the header, and the first column names the rows. A value may have its interval on a second line.
    A row that has only a name is a heading for those below it.
    """

    title: str
    rows: Sequence[Sequence[str]]


def as_text(*tables: Table) -> str:
    """Render tables for a terminal, one below the other and with their columns in line."""
    every = [row for table in tables for row in table.rows]
    indent = "  " * any(len(row) == 1 for row in every)
    columns = zip(*(row[1:] for row in every if row[1:]), strict=True)
    asides = [max(len(_number_and_aside(value)[1]) for value in column) for column in columns]

    def texts(row: Sequence[str]) -> list[str]:
        """Numbers end in line, and so do their intervals. A header stands above both."""
        if any(row is table.rows[0] for table in tables):
            return list(row)
        pairs = zip(map(_number_and_aside, row[1:]), asides, strict=False)
        return [indent * bool(row[1:]) + row[0], *(number + aside.rjust(width) for (number, aside), width in pairs)]

    widths = [max(map(len, column)) for column in zip(*(texts(row) for row in every if row[1:]), strict=True)]

    def line(row: Sequence[str]) -> str:
        name, *values = texts(row)
        return "   ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])]).rstrip()

    return "\n\n".join("\n".join(filter(None, [title, *map(line, rows)])) for title, rows in tables)


def _number_and_aside(value: str) -> tuple[str, str]:
    number, _, interval = value.partition("\n")
    return number, f" ({interval})" * bool(interval)


def as_markdown(table: Table, align_numbers: bool = False) -> str:
    """Render a table whose texts are Markdown already. A short row is filled with empty values."""
    header, *rows = table.rows
    rule = [":--", *["--:"] * (len(header) - 1)] if align_numbers else ["---"] * len(header)
    lines = (markdown_row([*row, *[""] * (len(header) - len(row))]) for row in (header, rule, *rows))
    return "\n\n".join(filter(None, [table.title, "\n".join(lines)]))


def markdown_row(values: Iterable[str]) -> str:
    """Render one more row of a Markdown table, for a job that prints each as it is done."""
    return f"| {' | '.join(values)} |"


def as_latex(table: Table, notes: Sequence[str] = (), stacks: bool = True) -> str:
    """Render a table of plain texts as a booktabs float that is no wider than the page, with `notes` below it.

    An interval stands below its number if it `stacks`, and otherwise beside it.
    """

    def value(text: str) -> str:
        number, _, interval = (re.sub(r"(?<!\S)-(?=\d)", "$-$", _latex(part)) for part in text.partition("\n"))
        return (_LATEX_STACK if stacks else _LATEX_BESIDE) % (number, interval) if interval else number

    def line(name: str, *values: str) -> str:
        if not values:
            return rf"\multicolumn{{{len(table.rows[0])}}}{{l}}{{\textbf{{{_latex(name)}}}}} \\"
        return " & ".join([r"\quad " * name.startswith(" ") + _latex(name), *map(value, values)]) + r" \\"

    header, *rows = [line(*row) for row in table.rows]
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
