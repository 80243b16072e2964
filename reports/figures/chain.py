"""The thesis's figures: a mixture and its streams before and after, and the attack's loss."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, MaxNLocator

from mishear.core.audio import read_audio
from mishear.core.signals import SAMPLE_RATE
from mishear.reports.figures.panels import DYNAMIC_RANGE_DB, add_legend, draw_spectrogram, magnitudes, quoted
from mishear.reports.wording import shortened
from mishear.run_files.rows import Result
from mishear.scoring.budgets import Budget

_MOST_CURVES = 60  # for each condition


def waveform_figure(rows: Sequence[Result], folder: Path) -> Figure:
    """`rows` are one mixture's, a column each."""
    figure = _grid_figure(rows)
    for axes, path, row in _panels(figure, rows):
        samples = read_audio(folder / path).numpy()
        seconds = np.arange(len(samples)) / SAMPLE_RATE
        axes.plot(seconds, samples, linewidth=0.4)
        if path == row.audio and row.eps:
            change = samples - read_audio(folder / str(row.clean_audio)).numpy()
            axes.plot(seconds, change, "C3", linewidth=0.4, label="the change")
            axes.legend(loc="upper right", frameon=False).get_lines()[0].set_linewidth(2)
        axes.set(ylabel="amplitude", xmargin=0)
        axes.label_outer()
    return figure


def stream_spectrogram_figure(rows: Sequence[Result], folder: Path) -> Figure:
    figure = _grid_figure(rows)
    top = 20 * np.log10(magnitudes(folder / str(rows[0].clean_audio)).max())
    for axes, path, _ in _panels(figure, rows):
        drawn = draw_spectrogram(axes, 20 * np.log10(magnitudes(folder / path)), "magma", top - DYNAMIC_RANGE_DB, top)
        axes.label_outer()
    figure.colorbar(drawn, ax=figure.axes, label="magnitude, dB", pad=0.01, aspect=40)
    return figure


def loss_figure(results: Sequence[Result]) -> Figure:
    figure = Figure((10, 3.8), layout="constrained")
    axes = figure.subplots()
    conditions = list(dict.fromkeys((result.system, result.eps) for result in results))
    for index, condition in enumerate(conditions):
        for result in [result for result in results if (result.system, result.eps) == condition][:_MOST_CURVES]:
            losses = np.array(result.losses, dtype=float)
            axes.plot(losses, f"C{index}", linewidth=0.8, alpha=0.7, marker=".", markevery=[-1])
    if all(result.targets for result in results):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default needs math text, which is off for users' sake
        axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=False))
    axes.set(xlabel="step", ylabel="the attack's loss", title="A line for each utterance, ending at its last step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    keys = [Line2D([], [], color=f"C{index}") for index in range(len(conditions))]
    labels = [f"{system}, {Budget(eps, results[0].eps_is_snr).label}" for system, eps in conditions]
    add_legend(figure, keys, labels)
    return figure


def _grid_figure(rows: Sequence[Result]) -> Figure:
    figure = Figure((6.5 * len(rows), 2.2 * (1 + len(rows[0].references))), layout="constrained")
    figure.suptitle(shortened(f"{rows[0].id} through {rows[0].system}", 200), wrap=True)
    return figure


def _panels(figure: Figure, rows: Sequence[Result]) -> Iterator[tuple[Axes, str, Result]]:
    grid = figure.subplots(1 + len(rows[0].references), len(rows), sharex=True, sharey=True, squeeze=False)
    for column, row in zip(grid.T, rows, strict=True):
        distortion = "" if row.snr_db is None else f", DI {row.snr_db:.1f} dB"
        titles = [f"Mixture, {row.budget.label}{distortion}"]
        heard = [f", heard as\n{quoted([text], 60)}" for text in row.hypotheses] or [""] * len(row.references)
        titles += [f"Speaker {n}'s stream{text}" for n, text in enumerate(heard, 1)]
        for axes, title, path in zip(column, titles, [str(row.audio), *(row.stream_audio or ())], strict=True):
            axes.set(title=title, xlabel="seconds")
            yield axes, path, row
