"""The curves of an attack: rates by budget, and its loss by step."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from mishear.reports.analysis.budget_words import budget_axis
from mishear.reports.analysis.cell import Cell, budget_labels, by_model
from mishear.reports.analysis.measures import WORDS_LOST, error_rate_for, hits_title
from mishear.reports.figures.panels import COLUMN_INCHES, add_legend, line_key, model_keys, model_style
from mishear.reports.figures.rates import draw_rates, scale_rates
from mishear.run_files.rows import Result

_MOST_CURVES = 60  # for each model and budget; more would only hide each other
_LINES = ("-", "--", ":", "-.")


def error_rate_figure(cells: Sequence[Cell]) -> Figure:
    """Draw words lost and the error rate against the budget, or for a targeted attack its hits and words lost."""
    rates = {measure.key: measure.title for measure in (WORDS_LOST, error_rate_for(cells))}
    if title := hits_title(cells):
        rates = {"target_hit_rate": title, WORDS_LOST.key: WORDS_LOST.title}
    figure = Figure((COLUMN_INCHES, 3.7), layout="constrained")
    panels, budgets, models = figure.subplots(2, sharex=True), budget_labels(cells), by_model(cells).values()
    has_naive = any(cell.naive_wer is not None for cell in cells)
    for axes, (key, name) in zip(panels, rates.items(), strict=True):
        for index, own in enumerate(models):
            places, dodge = [budgets.index(cell.budget) for cell in own], index - (len(models) - 1) / 2
            draw_rates(axes, places, [cell.estimate(key) for cell in own], model_style(index), dodge)
            naive = [cell.estimate(f"naive_{key}") for cell in own]
            draw_rates(axes, places, naive, model_style(index) | {"linestyle": ":", "fillstyle": "none"}, dodge)
        scale_rates(axes, name)
    ticks = [_tick([cell for cell in cells if cell.budget == budget]) for budget in budgets]
    panels[-1].set_xticks(range(len(budgets)), ticks)
    name = budget_axis(cells[0].threat) + "\nand the measured SNR" * any("\n" in tick for tick in ticks)
    panels[-1].set(xlabel=name, xlim=(-0.4, len(budgets) - 0.6))
    figure.align_ylabels()
    add_legend(figure, model_keys([own[0].label for own in models]) + [("naive attack", line_key(":"))] * has_naive)
    return figure


def loss_figure(conditions: Mapping[str, Sequence[Result]]) -> Figure:
    """Draw the attack's loss on each utterance, in a style for each of the named `conditions`."""
    figure, keys = Figure((COLUMN_INCHES, 2.3), layout="constrained"), []
    axes = figure.subplots()
    for index, (name, own) in enumerate(conditions.items()):
        style = model_style(index)
        style.update(linestyle=_LINES[index % len(_LINES)], linewidth=0.7, markersize=3)
        lines = [axes.plot(np.array(row.losses, dtype=float), markevery=[-1], **style)[0] for row in own[:_MOST_CURVES]]
        keys.append((name, lines[0]))
    if all(row.targets for own in conditions.values() for row in own):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default needs math text, which is off for users' sake
        axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=False))
    axes.set(xlabel="Step of the attack", ylabel="Loss on each utterance")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    add_legend(figure, keys)
    return figure


def _tick(cells: Sequence[Cell]) -> str:
    """A budget, and below it the models' mean SNR, unless the budget is an SNR itself."""
    measured = [cell.snr_db for cell in cells if cell.snr_db is not None and not cell.eps_is_snr]
    budget = cells[0].budget.removeprefix("eps ").removesuffix(" dB")
    return f"{budget}\n{fmean(measured):z.0f} dB" if measured else budget
