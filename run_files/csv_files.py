"""The CSV files of a run: `metrics.csv` and `summary.csv`."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from mishear.core.files import write_file


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Replace a file with these rows. It has a column for every key, which is empty in the rows that lack it."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    write_file(path, text.getvalue())
