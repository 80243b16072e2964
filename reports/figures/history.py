"""The curves of training."""

import math
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mishear.reports.figures.panels import PAGE_INCHES, add_legend, line_key, model_keys, model_style
from mishear.reports.tables.history import SCORES, in_units
from mishear.run_files.history import History

_PANELS = {
    "Training loss": {"train_loss": "total", "train_clean_loss": "clean", "train_attacked_loss": "attacked"},
    "Validation loss": {"val_loss": "clean", "val_attacked_loss": "attacked"},
    "Validation WER (%)": {"val_wer": "clean", "val_attacked_wer": "attacked"},
    "Validation SI-SDRi (dB)": {"val_si_sdri": "total"},
    "Attack budget (eps)": {"eps": "total"},
    "The attack's SNR (dB)": {"attack_snr_db": "total"},
    "Speed (s of audio per s)": {"audio_per_second": "total"},
}
_LINES = {"total": "-", "clean": ":", "attacked": "--"}


def history_figure(histories: Mapping[str, History]) -> Figure:
    """Draw a panel for each kind of metric that training recorded, with a colour and a marker for each model."""
    epochs = [epoch for history in histories.values() for epoch in history]
    present = {key for epoch in epochs for key, value in epoch.items() if value or key in SCORES}
    titles = [title for title, series in _PANELS.items() if present & series.keys()] or ["Training loss"]
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    figure = Figure((PAGE_INCHES, 0.2 + 1.8 * rows), layout="constrained")
    for place, title in enumerate(titles, start=1):
        _draw_panel(figure.add_subplot(rows, columns, place), title, histories)
    add_legend(figure, model_keys(list(histories)))
    return figure


def _draw_panel(axes: Axes, title: str, histories: Mapping[str, History]) -> None:
    keys = {}
    for index, history in enumerate(histories.values()):
        for key, kind in _PANELS[title].items():
            if points := [(epoch["epoch"], in_units(epoch, key)) for epoch in history if key in epoch]:
                (keys[kind],) = axes.plot(*zip(*points, strict=True), _LINES[kind], **model_style(index))
                keys[kind].set(fillstyle="none", markersize=3, markevery=1 + len(points) // 15)
    if keys.keys() - {"total"}:
        axes.legend([line_key(_LINES[kind]) for kind in keys], keys, fontsize=7)
    last = max(history[-1]["epoch"] for history in histories.values())
    axes.set(ylabel=title, xlabel="Epoch", xlim=(0.5 - 0.02 * last, 0.5 + 1.02 * last))
    if not title.endswith("(dB)"):
        axes.set_ylim(min(0, axes.dataLim.ymin), 1.05 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
