"""Tables as spreadsheets save them: text with any usual separator, or a workbook."""

import csv
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mishear.core.errors import InputError
from mishear.core.files import read_text

LARGEST_LISTING = 2 * 10**9  # bytes
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_SEPARATORS = "\t;|,"  # the least likely inside a cell first
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[\t;,]*$', re.IGNORECASE | re.MULTILINE)
_SAMPLED_LINES = 200

IsKey = Callable[[str], bool]


class TableLine(NamedTuple):
    """The cells of a row, and the number of the line on which it starts."""

    number: int
    cells: list[str]


def read_listing(path: Path) -> str:
    """Return the text of a file that lists a corpus, unpacked if its name ends in .gz."""
    _check_size(path, path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return read_text(path)
    try:
        with gzip.open(path) as file:
            _check_size(path, file.seek(LARGEST_LISTING + 1))  # which unpacks that far and keeps nothing
            file.seek(0)
            return file.read().decode("utf-8-sig")
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path} as gzipped UTF-8 text: {error}") from None


def read_table(path: Path, is_key: IsKey, literal_quotes: bool = False) -> list[TableLine]:
    """Return the lines that are not blank. `is_key` knows a kind of cell that each row has, and so finds the rows."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _read_workbook(path, is_key)
    text = read_listing(path)
    if declared := _DECLARED_SEPARATOR.match(text):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = _likeliest_separator(text, is_key)
    try:
        lines = _parse(path, text, separator, quoted=not literal_quotes)
        _check_no_row_is_inside_a_cell(path, lines, is_key)
    except InputError:
        if separator != "\t":
            raise
        # Tab-separated files are often written without any quoting, and a sentence may open with a quote.
        return _parse(path, text, separator, quoted=False)
    return lines


def _check_size(path: Path, size: int) -> None:
    if size > LARGEST_LISTING:
        raise InputError(f"{path} holds {size / 1e9:.1f} GB, and the limit is {LARGEST_LISTING / 1e9:g} GB; split it")


def _likeliest_separator(text: str, is_key: IsKey) -> str:
    sample = list(islice(filter(str.strip, io.StringIO(text[: 2**20])), _SAMPLED_LINES))

    def evidence(mark: str) -> tuple[int, int]:
        rows = [line.split(mark) for line in sample if mark in line]
        return sum(any(is_key(cell.strip().strip('"')) for cell in row) for row in rows), len(rows)

    return max(_SEPARATORS, key=evidence)


def _parse(path: Path, text: str, separator: str, quoted: bool) -> list[TableLine]:
    quotechar = '"' if quoted else None
    rows = csv.reader(io.StringIO(text), delimiter=separator, quotechar=quotechar, skipinitialspace=True)
    numbered, start = [], 1
    try:
        for row in rows:
            numbered.append((start, row))
            start = rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: {error}; is a quote left open?") from None
    return _not_blank(numbered)


def _check_no_row_is_inside_a_cell(path: Path, lines: list[TableLine], is_key: IsKey) -> None:
    for number, cells in lines:
        for cell in cells:
            parts = re.split(f"[\n{_SEPARATORS}]", cell) if "\n" in cell else ()
            if any(is_key(part.strip(' "')) for part in parts):
                raise InputError(f"{path}, line {number}: a quote is left open and takes in the next rows; close it")


def _read_workbook(path: Path, is_key: IsKey) -> list[TableLine]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    sheets = {}
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(part.file_size for part in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which are not read
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs declare too few rows
                rows = (["" if cell is None else unescape(str(cell)) for cell in row] for row in sheet.values)
                sheets[sheet.title] = _not_blank(enumerate(rows, start=1))
    except InputError:
        raise
    except Exception as error:  # damaged bytes can make openpyxl raise nearly anything
        raise InputError(f"cannot read {path} as a workbook ({error}); save it as XLSX, with no password") from None
    tables = [name for name, lines in sheets.items() if any(is_key(cell) for line in lines for cell in line.cells)]
    if len(tables) > 1:
        raise InputError(f"{path} lists files on several sheets ({', '.join(tables)}); save the one to use by itself")
    return sheets[tables[0]] if tables else next(filter(None, sheets.values()), [])


def _not_blank(rows: Iterable[tuple[int, list[str]]]) -> list[TableLine]:
    lines = (TableLine(number, [cell.strip() for cell in row]) for number, row in rows)
    return [line for line in lines if any(line.cells)]
