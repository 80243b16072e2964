"""The paper's figures: error rates by model and budget, and a spectrogram beside its change."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mishear.reports.cell import Cell, in_budget_order
from mishear.reports.chain_figures import loss_figure, stream_spectrogram_figure, waveform_figure
from mishear.reports.panels import DYNAMIC_RANGE_DB, draw_spectrogram, magnitudes, quoted
from mishear.reports.table import describe
from mishear.scoring.budgets import budget_label, severity
from mishear.scoring.records import Result

_STYLE = {"text.parse_math": False, "savefig.dpi": 130, "axes.titlesize": 10, "axes.axisbelow": True}
_MOST_CHANGE_PANELS = 3


def draw_figures(cells: Sequence[Cell], results: Sequence[Result], folder: Path) -> None:
    figures = folder / "figures"
    figures.mkdir(exist_ok=True)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        error_rate_figure(cells).savefig(figures / "error_rates.png")
        if curves := [result for result in results if result.losses and (result.separator or result.targets)]:
            loss_figure(curves).savefig(figures / "loss.png")
        examples = _examples(results)
        if examples and examples[0].separator is None:
            spectrogram_figure(examples, folder).savefig(figures / "spectrogram.png")
        elif examples:
            rows = [*_clean_twin(examples[0], results), examples[0]]
            waveform_figure(rows, folder).savefig(figures / "waveforms.png")
            stream_spectrogram_figure(rows, folder).savefig(figures / "spectrogram.png")


def error_rate_figure(cells: Sequence[Cell]) -> Figure:
    figure = Figure((10, 4.2), layout="constrained")
    for axes, rate in zip(figure.subplots(1, 2), ("wer", "cer"), strict=True):
        _draw_rates(axes, cells, rate)
    lines = figure.axes[0].lines
    figure.suptitle(describe(cells), wrap=True)
    figure.legend(lines, [str(line.get_gid()) for line in lines], loc="outside lower center", ncols=2, frameon=False)
    return figure


def spectrogram_figure(examples: Sequence[Result], folder: Path) -> Figure:
    """One utterance, and what the attack on each model did to the delivered audio."""
    figure = Figure((10, 2.4 * (1 + len(examples))), layout="constrained")
    panels = figure.subplots(1 + len(examples), sharex=True)
    clean = magnitudes(folder / str(examples[0].clean_audio))
    floor = clean.max() * 10 ** (-DYNAMIC_RANGE_DB / 20)
    title = f"{examples[0].id}, clean: {quoted(examples[0].references)}"
    _draw_image(panels[0], 20 * np.log10(clean + floor), title, "magnitude, dB", "magma")
    changes = [20 * np.log10((magnitudes(folder / str(row.audio)) + floor) / (clean + floor)) for row in examples]
    limit = max(float(np.quantile(np.abs(changes), 0.99)), 0.01)
    for panel, row, change in zip(panels[1:], examples, changes, strict=True):
        attacked, listener = (row.made_against, f" by {row.recognizer}") if row.made_against else (row.recognizer, "")
        budget = budget_label(row.threat, row.eps)
        title = f"Change at {budget} against {attacked}\nheard{listener} as {quoted(row.hypotheses)}"
        _draw_image(panel, change, title, "change, dB", "RdBu_r", limit)
    panels[-1].set_xlabel("seconds")
    return figure


def _draw_rates(axes: Axes, cells: Sequence[Cell], rate: str) -> None:
    budgets = list(dict.fromkeys(cell.budget for cell in in_budget_order(cells)))
    sources = {f"feature_{rate}": ("spectrogram", "o--"), rate: ("16-bit audio", ".-")}
    sources |= {"naive_wer": ("naive attack", "x:")} if rate == "wer" else {}
    for index, model in enumerate(dict.fromkeys(cell.model for cell in cells)):
        own = in_budget_order(cell for cell in cells if cell.model == model)
        places = [budgets.index(cell.budget) for cell in own]
        for key, (source, style) in sources.items():
            if not np.isnan(rates := _percents(own, key)).all():
                axes.plot(places, rates, style, color=f"C{index}", fillstyle="none", gid=f"{model}, {source}")
        if rate == "wer":
            axes.vlines(places, _percents(own, "wer_low"), _percents(own, "wer_high"), f"C{index}", lw=5, alpha=0.25)
            axes.set_title("Bars are 95% intervals")
    axes.set_xticks(range(len(budgets)), [budget.removeprefix("eps ") for budget in budgets])
    axes.set(xlabel="budget, eps", ylabel=f"{rate.upper()}, %", ylim=(0, 1.08 * axes.get_ylim()[1]))
    axes.grid(alpha=0.3)


def _percents(cells: Sequence[Cell], key: str) -> np.ndarray:
    return 100 * np.array([getattr(cell, key) for cell in cells], dtype=float)


def _draw_image(axes: Axes, image: np.ndarray, title: str, unit: str, colours: str, limit: float | None = None) -> None:
    drawn = draw_spectrogram(axes, image, colours, limit and -limit, limit)
    axes.set_title(title)
    axes.figure.colorbar(drawn, ax=axes, label=unit, pad=0.01)


def _examples(results: Sequence[Result]) -> list[Result]:
    """One saved utterance's rows at the largest budget under 1, or else at the smallest."""
    saved = [result for result in results if result.audio and result.eps and result.failure is None]
    if not saved:
        return []
    budgets = {severity(result.threat, result.eps) for result in saved}
    chosen = max((budget for budget in budgets if budget < 1), default=min(budgets))
    rows = [result for result in saved if severity(result.threat, result.eps) == chosen]
    ids = list(dict.fromkeys(result.id for result in rows))
    return [result for result in rows if result.id == ids[len(ids) // 2]][:_MOST_CHANGE_PANELS]


def _clean_twin(attacked: Result, results: Sequence[Result]) -> list[Result]:
    return [row for row in results if (row.id, row.system, row.eps) == (attacked.id, attacked.system, 0)][:1]
