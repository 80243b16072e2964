"""The curves of an evaluation: error rates by budget, and the attack's loss by step."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from mishear.reports.analysis.cell import Cell, budget_labels, by_model
from mishear.reports.analysis.grouping import grouped
from mishear.reports.analysis.measures import CER, WER, WORDS_LOST, Measure, error_rate_for, leading_measure
from mishear.reports.figures.panels import add_legend
from mishear.reports.tables.captions import describe
from mishear.reports.wording import shortened
from mishear.run_files.rows import Result

_MOST_CURVES = 60  # for each model and budget; more would only hide each other


def error_rate_figure(cells: Sequence[Cell]) -> Figure:
    """Draw the leading measure against the budget, and a second one beside it."""
    figure = Figure((10, 3.8), layout="constrained")
    lead = leading_measure(cells)
    second = {WER: CER, CER: WORDS_LOST, WORDS_LOST: error_rate_for(cells)}[lead]
    for axes, measure in zip(figure.subplots(1, 2), (lead, second), strict=True):
        _draw_rates(axes, cells, measure)
    lines = {str(line.get_gid()): line for axes in figure.axes for line in axes.lines}
    is_one_run = len({cell.run for cell in cells}) == 1
    shared = f"Threat {cells[0].threat}, text rule {cells[0].normalizer}"
    figure.suptitle(shortened(describe(cells) if is_one_run else shared, 240), wrap=True)
    add_legend(figure, list(lines), list(lines.values()))
    return figure


def loss_figure(results: Sequence[Result]) -> Figure:
    """Draw the attack's loss on each utterance, in a colour for each model and budget."""
    figure = Figure((10, 3.8), layout="constrained")
    axes = figure.subplots()
    conditions = grouped(results, lambda result: f"{result.system}, {result.budget.label}")
    for index, own in enumerate(conditions.values()):
        for result in own[:_MOST_CURVES]:
            losses = np.array(result.losses, dtype=float)
            axes.plot(losses, f"C{index}", linewidth=0.8, alpha=0.7, marker=".", markevery=[-1])
    if all(result.targets for result in results):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default needs math text, which is off for users' sake
        axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=False))
    axes.set(xlabel="step", ylabel="the attack's loss", title="A line for each utterance, ending at its last step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    add_legend(figure, list(conditions))
    return figure


def _draw_rates(axes: Axes, cells: Sequence[Cell], measure: Measure) -> None:
    rate = measure.key
    budgets = budget_labels(cells)
    sources = {f"feature_{rate}": ("spectrogram", "o--"), rate: ("16-bit audio", ".-")}
    sources |= {"naive_wer": ("naive attack", "x:")} if measure is WER else {}
    for index, (model, own) in enumerate(by_model(cells).items()):
        places = [budgets.index(cell.budget) for cell in own]
        for key, (source, style) in sources.items():
            if not np.isnan(rates := _percents(own, key)).all():
                axes.plot(places, rates, style, color=f"C{index}", fillstyle="none", gid=f"{model}, {source}")
        lows, highs = _percents(own, f"{rate}_low"), _percents(own, f"{rate}_high")
        axes.vlines(places, lows, highs, f"C{index}", lw=5, alpha=0.25)
    axes.set_title("Bars are 95% intervals")
    axes.set_xticks(range(len(budgets)), [budget.removeprefix("eps ") for budget in budgets])
    axes.set(xlabel="budget, eps", ylabel=f"{measure.title}, %", ylim=(0, 1.08 * axes.get_ylim()[1]))
    axes.grid(alpha=0.3)


def _percents(cells: Sequence[Cell], key: str) -> np.ndarray:
    return 100 * np.array([getattr(cell, key, None) for cell in cells], dtype=float)
