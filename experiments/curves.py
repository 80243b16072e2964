"""WER against the budget, a line for each model."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from mishear.reports.analysis.cell import Cell


def wer_curves(title: str, models: Mapping[str, Sequence[Cell]]) -> bytes:
    """Return a PNG of each model's WER and its interval. A model's cells are in the order of their budgets."""
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    for label, cells in models.items():
        rates, lows, highs = 100 * np.array([(cell.wer, cell.wer_low, cell.wer_high) for cell in cells], dtype=float).T
        budgets = [cell.budget.removeprefix("eps ") for cell in cells]
        axes.plot(budgets, rates, "o-", markersize=4, label=label)
        axes.fill_between(range(len(cells)), lows, highs, alpha=0.15)
    axes.set(xlabel="attack budget, eps", ylabel="WER %, with 95% intervals", ylim=(0, None))
    axes.set_title(title, fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", fontsize=9, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
