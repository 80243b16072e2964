"""A rate with its intervals on an axis, drawn so that it survives a greyscale print."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from mishear.scoring.intervals import Estimate

_DODGE_INCHES = 0.035  # between the models at one setting, so that their intervals do not hide each other
_STEP = 25  # points between ticks, and the room that each doubling takes above 100%
_MOST_LINEAR = 200  # percent; an axis that must reach higher turns logarithmic above 100


def draw_rates(
    axes: Axes, places: Sequence[float], rates: Sequence[Estimate | None], style: dict[str, Any], dodge: float = 0
) -> None:
    """Draw a line of rates in percent, with a bar for each interval. `dodge` is how many places it moves aside."""
    values, lows, highs = 100 * np.array([rate or (None,) * 3 for rate in rates], dtype=float).T
    if np.isnan(values).all():
        return
    aside = axes.transData + ScaledTranslation(dodge * _DODGE_INCHES, 0, axes.figure.dpi_scale_trans)
    (line,) = axes.plot(places, values, clip_on=False, **style)
    bars = axes.vlines(places, lows, highs, style["color"], linewidth=0.6)
    for artist in line, bars:
        artist.set_transform(aside)  # only now, so that the limits follow the data


def scale_rates(axes: Axes, name: str) -> None:
    """Name the axis of rates, and scale it so that one looping transcript cannot flatten the rest."""
    top = max(axes.dataLim.ymax, 10)
    if top > _MOST_LINEAR:
        doublings = range(1, math.ceil(math.log2(top / 100)) + 1)
        ticks = [*range(0, 101, _STEP), *(100 * 2**count for count in doublings)]
        axes.set_yscale("function", functions=(_compressed, _expanded))
        axes.axhline(100, color="0.5", linewidth=0.5)
        axes.set(ylabel=f"{name} (%; log above 100)", yticks=ticks, ylim=(0, ticks[-1]))
    else:
        axes.set(ylabel=f"{name} (%)", ylim=(0, 1.04 * top))


def _compressed(percent: np.ndarray) -> np.ndarray:
    return np.minimum(percent, 100) + _STEP * np.log2(np.maximum(percent, 100) / 100)


def _expanded(height: np.ndarray) -> np.ndarray:
    return np.minimum(height, 100) * 2 ** (np.maximum(height - 100, 0) / _STEP)
