"""A training run's `metrics.csv`."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.files import read_text, safe_name, write_file
from mishear.core.tables import read_table
from mishear.run_files.csv_files import write_csv
from mishear.run_files.names import METRICS_FILE, MODEL_FILE

Epoch = dict[str, float]  # without the columns that are empty in it
History = list[Epoch]


def write_history(folder: Path, history: Sequence[Mapping[str, float]]) -> None:
    """Replace a training run's `metrics.csv` with a row for each epoch, rounded to six decimals."""
    write_csv(folder / METRICS_FILE, [{name: round(value, 6) for name, value in epoch.items()} for epoch in history])


def read_history(path: Path) -> History:
    """Read each epoch's finite metrics from a `metrics.csv`, even one that a spreadsheet has saved again."""
    lines, history = read_table(path, is_key=str.isdigit), []
    for number, cells in lines[1:]:
        try:
            values = {name: float(cell) for name, cell in zip(lines[0].cells, cells, strict=False) if cell}
        except ValueError:
            values = {}
        history.append({name: value for name, value in values.items() if math.isfinite(value)})
        if "epoch" not in history[-1]:
            raise InputError(f"{path}, line {number} is not an epoch's metrics; delete that line")
    return history


def kept_history_name(model: str) -> str:
    """Return where, within an evaluation's folder, the training history of a model is kept."""
    return f"history/{safe_name(model)}.csv"


def keep_history(model: str, folder: Path) -> None:
    """Copy the `metrics.csv` that lies beside a model's file, if there is one, into an evaluation's folder.

    A later report on that evaluation then never has to read outside the folder.
    """
    with suppress(InputError, OSError, RuntimeError, ValueError):  # no path, or another program's metrics
        path = Path(model).expanduser()
        weights = path if path.name == MODEL_FILE else path / MODEL_FILE
        metrics = weights.with_name(METRICS_FILE)
        if weights.is_file() and metrics.is_file() and read_history(metrics):
            write_file(folder / kept_history_name(model), read_text(metrics))
