"""A training run's `metrics.csv`."""

import math
from contextlib import suppress
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.files import read_text, safe_name, write_file
from mishear.core.tables import read_table
from mishear.run_files.names import METRICS_FILE

Epoch = dict[str, float]  # without the columns that are empty in it
History = list[Epoch]


def read_history(path: Path) -> History:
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
    return f"history/{safe_name(model)}.csv"


def keep_history(model: str, folder: Path) -> None:
    """An evaluation gets its own copy, so that reporting on it never has to read outside its folder."""
    with suppress(InputError, OSError, RuntimeError, ValueError):  # no path, or another program's metrics
        path = Path(model).expanduser()
        weights = path if path.name == "model.safetensors" else path / "model.safetensors"
        metrics = weights.with_name(METRICS_FILE)
        if weights.is_file() and metrics.is_file() and read_history(metrics):
            write_file(folder / kept_history_name(model), read_text(metrics))
