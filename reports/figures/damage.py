"""The curves of ordinary damage, alone and beside the attack."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mishear.reports.analysis.cell import Cell, by_model
from mishear.reports.analysis.channels import channel_label, noise_snr
from mishear.reports.analysis.grouping import grouped
from mishear.reports.analysis.measures import WORDS_LOST
from mishear.reports.figures.panels import COLUMN_INCHES, add_legend, line_key, model_keys, model_style
from mishear.reports.figures.rates import draw_rates, scale_rates
from mishear.reports.wording import capitalized, shortened
from mishear.scoring.intervals import Estimate

_NOISE_LINES = ("--", ":", "-.")
_COLUMNS = 2  # of panels


def damage_figure(cells: Sequence[Cell]) -> Figure | None:
    """Draw words lost in a panel for each kind of damage that was swept, or return None if none was."""
    models = [own[0] for own in by_model(cells).values()]
    if not (sweeps := {family: keys for family, keys in _families(cells).items() if len(keys) > 1}):
        return None
    columns = min(len(sweeps), _COLUMNS)
    rows = math.ceil(len(sweeps) / columns)
    figure, first = Figure((COLUMN_INCHES, 0.2 + 1.3 * max(rows, 1.5)), layout="constrained"), None
    for place, (family, keys) in enumerate(sweeps.items()):
        axes = figure.add_subplot(rows, columns, place + 1, sharey=first)
        first = first or axes
        _draw_sweep(axes, models, keys)
        axes.set_title(shortened(capitalized(family), 24))
        axes.tick_params(labelleft=place % columns == 0)
    top = max(10, *(axes.dataLim.ymax for axes in figure.axes))
    figure.axes[0].set_ylim(0, 1.04 * top)
    figure.supylabel(f"{WORDS_LOST.title} (%)")
    add_legend(figure, model_keys([cell.label for cell in models]))
    return figure


def snr_figure(cells: Sequence[Cell]) -> Figure | None:
    """Draw words lost against the SNR, under the attack and under noise, or return None unless both were run."""
    noises = {family: keys for family, keys in _families(cells).items() if noise_snr(keys[0]) is not None}
    if not any(len(keys) > 1 for keys in noises.values()) or all(cell.snr_db is None for cell in cells):
        return None
    figure, models = Figure((COLUMN_INCHES, 2.3), layout="constrained"), by_model(cells).values()
    axes, lines = figure.subplots(), dict(zip(noises, _NOISE_LINES * len(noises), strict=False))
    for index, own in enumerate(models):
        style, dodge = model_style(index), index - (len(models) - 1) / 2
        if measured := [(cell.snr_db, cell.estimate(WORDS_LOST.key)) for cell in own if cell.snr_db is not None]:
            draw_rates(axes, [snr for snr, _ in measured], [rate for _, rate in measured], style, dodge)
        for family, keys in noises.items():
            look = style | {"linestyle": lines[family], "markerfacecolor": "white"}
            draw_rates(axes, list(map(_setting, keys)), [_alone(own[0], key) for key in keys], look, dodge)
    scale_rates(axes, WORDS_LOST.title)
    axes.invert_xaxis()
    axes.set_xlabel("SNR (dB); the change grows louder to the right")
    kinds = [(name, line_key(line)) for name, line in ({"attack": "-"} | lines).items()]
    add_legend(figure, model_keys([own[0].label for own in models]) + kinds)
    return figure


def _draw_sweep(axes: Axes, models: Sequence[Cell], keys: Sequence[str]) -> None:
    for index, cell in enumerate(models):
        rates = [_alone(cell, key) for key in keys]
        draw_rates(axes, range(len(keys)), rates, model_style(index), index - (len(models) - 1) / 2)
    axes.set_xticks(range(len(keys)), [f"{_setting(key):g}" for key in keys])
    axes.set(xlabel=capitalized(channel_label(keys[0]).axis), xlim=(-0.4, len(keys) - 0.6))


def _families(cells: Sequence[Cell]) -> dict[str, list[str]]:
    """The clean audio's channels that have a setting. They are in its order, starting at the end that came first."""
    keys = dict.fromkeys(key for cell in cells if not cell.eps for key in cell.words_lost_after)
    families = grouped((key for key in keys if channel_label(key).value is not None), lambda k: channel_label(k).family)
    for own in families.values():
        own.sort(key=_setting, reverse=_setting(own[0]) > _setting(own[-1]))
    return families


def _setting(key: str) -> float:
    return channel_label(key).value or 0.0


def _alone(cell: Cell, key: str) -> Estimate | None:
    return None if cell.eps else cell.estimate(WORDS_LOST.key, key)
