"""Tables as spreadsheets save them."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from mishear.core.errors import InputError
from mishear.core.files import read_text


class TableLine(NamedTuple):
    number: int
    cells: list[str]


def read_table(path: Path) -> list[TableLine]:
    """The lines of a CSV file that are not blank."""
    text = read_text(path)
    # Spreadsheets save with any of these. The separator is on every line; in a cell it would be on some.
    separator = max("\t;,", key=lambda mark: sum(mark in line for line in text.splitlines()))
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        lines = [TableLine(rows.line_num, [cell.strip() for cell in row]) for row in rows]
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num}: {error}") from None
    return [line for line in lines if any(line.cells)]
