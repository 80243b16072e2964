"""`summary.csv`, which has a row for each model and budget."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from mishear.reports.analysis.cell import Cell
from mishear.run_files.csv_files import write_csv
from mishear.run_files.names import SUMMARY_FILE


def write_summary(cells: Sequence[Cell], folder: Path) -> None:
    """Write the cells to six significant digits, with a column for each channel in place of the rates by channel."""
    write_csv(folder / SUMMARY_FILE, [dict(_columns(cell)) for cell in cells])


def _columns(cell: Cell) -> Iterator[tuple[str, object]]:
    values = asdict(cell)
    run = values.pop("run")
    for name, value in (values if run is None else {"run": run} | values).items():
        own = {f"{name}_{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
        yield from ((column, _for_spreadsheets(item)) for column, item in own.items())


def _for_spreadsheets(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
