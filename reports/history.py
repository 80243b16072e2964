"""A training run's `metrics.csv`, as a figure and a table."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mishear.core.errors import InputError
from mishear.core.files import read_text, safe_name, write_file
from mishear.core.tables import read_table
from mishear.reports.panels import add_legend
from mishear.reports.table import Table

METRICS_FILE = "metrics.csv"
Epoch = dict[str, float]  # without the columns that are empty in it
History = list[Epoch]
_PANELS = {
    "Training loss": {"train_loss": "total", "train_clean_loss": "clean", "train_attacked_loss": "attacked"},
    "Validation loss": {"val_loss": "clean", "val_attacked_loss": "attacked"},
    "Validation WER, %": {"val_wer": "clean", "val_attacked_wer": "attacked"},
    "Validation SI-SDRi, dB": {"val_si_sdri": "total"},
    "Budget, eps": {"eps": "total"},
    "The attack's SNR, dB": {"attack_snr_db": "total"},
    "Seconds of audio a second": {"audio_per_second": "total"},
}
_LINES = {"total": ".-", "clean": "o:", "attacked": "x--"}
_KEPT = {"val_wer": "Validation WER %", "val_attacked_wer": "Attacked WER %", "val_si_sdri": "SI-SDRi dB"}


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
    keys = [key for key in _KEPT if any(key in epoch for epoch in kept.values())]
    rows = [["Model", "Epochs", "Kept epoch", *(_KEPT[key] for key in keys)]]
    for name, epoch in kept.items():
        scores = [f"{_in_units(epoch, key):.1f}" if key in epoch else "-" for key in keys]
        rows.append([name, f"{histories[name][-1]['epoch']:.0f}", f"{epoch['epoch']:.0f}", *scores])
    return Table("Validation scores of the weights that training kept", rows)


def history_figure(histories: Mapping[str, History]) -> Figure:
    present = {key for history in histories.values() for epoch in history for key, value in epoch.items() if value}
    present |= {key for history in histories.values() for epoch in history for key in epoch if key in _KEPT}
    titles = [title for title, series in _PANELS.items() if present & series.keys()] or ["Training loss"]
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    figure = Figure((10, 0.2 + 2.7 * rows), layout="constrained")
    for place, title in enumerate(titles, start=1):
        _draw_panel(figure.add_subplot(rows, columns, place), title, histories)
    add_legend(figure, [Line2D([], [], color=f"C{index}") for index in range(len(histories))], list(histories))
    return figure


def _draw_panel(axes: Axes, title: str, histories: Mapping[str, History]) -> None:
    keys = {}
    for index, history in enumerate(histories.values()):
        for key, kind in _PANELS[title].items():
            if points := [(epoch["epoch"], _in_units(epoch, key)) for epoch in history if key in epoch]:
                (keys[kind],) = axes.plot(*zip(*points, strict=True), _LINES[kind], color=f"C{index}")
                keys[kind].set(fillstyle="none", markersize=4, markevery=1 + len(points) // 30)
    if keys.keys() - {"total"}:
        for line in axes.legend(keys.values(), keys, fontsize=8, framealpha=0.6).get_lines():
            line.set_color("0.3")
    last = max(history[-1]["epoch"] for history in histories.values())
    axes.set(title=title, xlabel="epoch", xlim=(0.5 - 0.02 * last, 0.5 + 1.02 * last))
    if not title.endswith("dB"):
        axes.set_ylim(min(0, axes.dataLim.ymin), 1.05 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)


def _in_units(epoch: Epoch, key: str) -> float:
    return epoch[key] * (100 if key.endswith("_wer") else 1)
