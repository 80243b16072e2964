"""A training run's `metrics.csv`, and the table of the epoch that was kept."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.files import read_text, safe_name, write_file
from mishear.core.tables import read_table
from mishear.reports.table import Table

METRICS_FILE = "metrics.csv"
Epoch = dict[str, float]  # without the columns that are empty in it
History = list[Epoch]
SCORES = {"val_wer": "Validation WER %", "val_attacked_wer": "Attacked WER %", "val_si_sdri": "SI-SDRi dB"}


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


def kept_epoch(history: History) -> Epoch:
    """The one whose weights are in the model file. Ties go to the later."""
    return min(reversed(history), key=lambda epoch: epoch.get("val_score", math.inf))


def history_table(histories: Mapping[str, History]) -> Table:
    kept = {name: kept_epoch(history) for name, history in histories.items()}
    keys = [key for key in SCORES if any(key in epoch for epoch in kept.values())]
    rows = [["Model", "Epochs", "Kept epoch", *(SCORES[key] for key in keys)]]
    for name, epoch in kept.items():
        scores = [f"{in_units(epoch, key):.1f}" if key in epoch else "-" for key in keys]
        rows.append([name, f"{histories[name][-1]['epoch']:.0f}", f"{epoch['epoch']:.0f}", *scores])
    return Table("Validation scores of the weights that training kept", rows)


def in_units(epoch: Epoch, key: str) -> float:
    return epoch[key] * (100 if key.endswith("_wer") else 1)
