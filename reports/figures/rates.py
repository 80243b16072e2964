"""A rate with its intervals on an axis, drawn so that it survives a greyscale print."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from matplotlib.transforms import offset_copy

from mishear.scoring.intervals import Estimate

_DODGE_POINTS = 2.5  # between the models at one setting, so that their intervals do not hide each other
_MOST_LINEAR = 150  # percent; an axis that must reach higher turns logarithmic above 100
_LINEAR_DECADES = 3  # 0 to 100% then takes as much room as this many powers of ten
_TICKS = (0, 25, 50, 75, 100, 300, 1000, 10_000)


def draw_rates(
    axes: Axes, places: Sequence[float], rates: Sequence[Estimate | None], style: dict[str, Any], dodge: float = 0
) -> None:
    """Draw a line of rates in percent, with a bar for each interval. `dodge` is how many places it moves aside."""
    values, lows, highs = 100 * np.array([rate or (None,) * 3 for rate in rates], dtype=float).T
    if np.isnan(values).all():
        return
    aside = offset_copy(axes.transData, axes.figure, x=dodge * _DODGE_POINTS, units="points")
    (line,) = axes.plot(places, values, clip_on=False, **style)
    bars = axes.vlines(places, lows, highs, style["color"], linewidth=0.6)
    for artist in line, bars:
        artist.set_transform(aside)  # only now, so that the limits follow the data


def scale_rates(axes: Axes, name: str) -> None:
    """Name the axis of rates, and scale it so that one looping transcript cannot flatten the rest."""
    top = max(axes.dataLim.ymax, 10)
    if top > _MOST_LINEAR:
        axes.set_yscale("symlog", linthresh=100, linscale=_LINEAR_DECADES)
        axes.set_yticks(_TICKS, map(str, _TICKS))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.axhline(100, color="0.5", linewidth=0.5)
        axes.set(ylabel=f"{name} (%; log above 100)", ylim=(0, 1.3 * top))
    else:
        axes.set(ylabel=f"{name} (%)", ylim=(0, 1.04 * top))
