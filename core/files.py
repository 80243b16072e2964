"""Reading users' text files, and naming and replacing ours."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from mishear.core.errors import InputError


class TableLine(NamedTuple):
    number: int
    cells: list[str]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block finishes."""
    scratch = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def safe_name(text: str) -> str:
    """One file name for any text. Different texts get different names."""
    name = re.sub(r"[^\w.-]+", "_", text)[-48:].strip("._")
    return name if name == text else f"{name}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:8]}"
