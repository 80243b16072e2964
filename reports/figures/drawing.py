"""The paper's figures: error rates by model and budget, and a spectrogram beside its change."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mishear.core.files import safe_name, write_file
from mishear.reports.analysis.cell import Cell, by_model, in_budget_order
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.measures import CER, WER, WORDS_LOST, Measure, error_rate_for, leading_measure
from mishear.reports.analysis.run import Run
from mishear.reports.figures.chain import loss_figure, stream_spectrogram_figure, waveform_figure
from mishear.reports.figures.clips import clean_streams, has_audio
from mishear.reports.figures.history import history_figure
from mishear.reports.figures.panels import DYNAMIC_RANGE_DB, add_legend, draw_spectrogram, magnitudes, quoted
from mishear.reports.tables.captions import describe
from mishear.reports.wording import shortened
from mishear.run_files.names import FIGURES_FOLDER
from mishear.run_files.rows import Result

_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "savefig.dpi": 130,
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
_MOST_CHANGE_PANELS = 3


def draw_figures(comparison: Comparison, folder: Path, with_pdf: bool) -> dict[Path, bytes]:
    """Returns each PNG that it wrote, by its path in `figures/`."""
    drawn = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name in a script that the font lacks
        for name, figure in _figures(comparison):
            path = Path(f"{name}.png")
            drawn[path] = _save(figure, folder / FIGURES_FOLDER / path)
            if with_pdf:
                _save(figure, folder / FIGURES_FOLDER / f"{name}.pdf")
    return drawn


def _save(figure: Figure, path: Path) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:])
    write_file(path, buffer.getvalue())
    return buffer.getvalue()


def _figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    for number, group in enumerate(comparison.groups, start=1):
        yield "error_rates" + f"-{number}" * (number > 1), error_rate_figure(group.cells)
    if comparison.histories:
        yield "history", history_figure(comparison.histories)
    for run in comparison.runs:
        suffix = "" if run.label is None else f"-{safe_name(run.label)}"
        yield from ((name + suffix, figure) for name, figure in _run_figures(run))


def _run_figures(run: Run) -> Iterator[tuple[str, Figure]]:
    if curves := [result for result in run.results if result.losses and (result.separator or result.targets)]:
        figure = loss_figure(curves)
        if run.label is not None:
            figure.suptitle(shortened(run.label, 100))
        yield "loss", figure
    examples = _examples(run.results, run.folder)
    if examples and examples[0].separator is None:
        yield "spectrogram", spectrogram_figure(examples, run.folder)
    elif examples:
        rows = [*_clean_twin(examples[0], run), examples[0]]
        yield "waveforms", waveform_figure(rows, run.folder)
        yield "spectrogram", stream_spectrogram_figure(rows, run.folder)


def error_rate_figure(cells: Sequence[Cell]) -> Figure:
    """Draw the leading measure against the budget, and a second one beside it."""
    figure = Figure((10, 3.8), layout="constrained")
    lead = leading_measure(cells)
    second = {WER: CER, CER: WORDS_LOST, WORDS_LOST: error_rate_for(cells)}[lead]
    for axes, measure in zip(figure.subplots(1, 2), (lead, second), strict=True):
        _draw_rates(axes, cells, measure)
    lines = list({line.get_gid(): line for axes in figure.axes for line in axes.lines}.values())
    is_one_run = len({cell.run for cell in cells}) == 1
    shared = f"Threat {cells[0].threat}, text rule {cells[0].normalizer}"
    figure.suptitle(shortened(describe(cells) if is_one_run else shared, 240), wrap=True)
    add_legend(figure, lines, [str(line.get_gid()) for line in lines])
    return figure


def spectrogram_figure(examples: Sequence[Result], folder: Path) -> Figure:
    """One utterance, and what the attack on each model did to the delivered audio."""
    figure = Figure((10, 2.4 * (1 + len(examples))), layout="constrained")
    panels = figure.subplots(1 + len(examples), sharex=True)
    clean = magnitudes(folder / str(examples[0].clean_audio))
    floor = clean.max() * 10 ** (-DYNAMIC_RANGE_DB / 20)
    title = f"{shortened(examples[0].id, 80)}, clean: {quoted(examples[0].references)}"
    _draw_image(panels[0], 20 * np.log10(clean + floor), title, "magnitude, dB", "magma")
    changes = [20 * np.log10((magnitudes(folder / str(row.audio)) + floor) / (clean + floor)) for row in examples]
    limit = max(float(np.quantile(np.abs(changes), 0.99)), 0.01)
    for panel, row, change in zip(panels[1:], examples, changes, strict=True):
        attacked, listener = (row.made_against, f" by {row.recognizer}") if row.made_against else (row.recognizer, "")
        budget = row.budget.label
        attacked, listener = shortened(attacked, 100), shortened(listener, 100)
        title = f"Change at {budget} against {attacked}\nheard{listener} as {quoted(row.hypotheses)}"
        _draw_image(panel, change, title, "change, dB", "RdBu_r", limit)
    panels[-1].set_xlabel("seconds")
    return figure


def _draw_rates(axes: Axes, cells: Sequence[Cell], measure: Measure) -> None:
    rate = measure.key
    budgets = list(dict.fromkeys(cell.budget for cell in in_budget_order(cells)))
    sources = {f"feature_{rate}": ("spectrogram", "o--"), rate: ("16-bit audio", ".-")}
    sources |= {"naive_wer": ("naive attack", "x:")} if measure is WER else {}
    for index, (model, own) in enumerate(by_model(cells).items()):
        places = [budgets.index(cell.budget) for cell in own]
        for key, (source, style) in sources.items():
            if not np.isnan(rates := _percents(own, key)).all():
                axes.plot(places, rates, style, color=f"C{index}", fillstyle="none", gid=f"{model}, {source}")
        axes.vlines(
            places, _percents(own, f"{rate}_low"), _percents(own, f"{rate}_high"), f"C{index}", lw=5, alpha=0.25
        )
    axes.set_title("Bars are 95% intervals")
    axes.set_xticks(range(len(budgets)), [budget.removeprefix("eps ") for budget in budgets])
    axes.set(xlabel="budget, eps", ylabel=f"{measure.title}, %", ylim=(0, 1.08 * axes.get_ylim()[1]))
    axes.grid(alpha=0.3)


def _percents(cells: Sequence[Cell], key: str) -> np.ndarray:
    return 100 * np.array([getattr(cell, key, None) for cell in cells], dtype=float)


def _draw_image(axes: Axes, image: np.ndarray, title: str, unit: str, colours: str, limit: float | None = None) -> None:
    drawn = draw_spectrogram(axes, image, colours, limit and -limit, limit)
    axes.set_title(title)
    axes.figure.colorbar(drawn, ax=axes, label=unit, pad=0.01)


def _examples(results: Sequence[Result], folder: Path) -> list[Result]:
    """One saved utterance's rows at the largest budget under 1, or else at the smallest."""
    saved = [result for result in results if result.audio and result.eps and result.failure is None]
    if not saved:
        return []
    budgets = {result.budget.severity for result in saved}
    chosen = max((budget for budget in budgets if budget < 1), default=min(budgets))
    rows = [result for result in saved if result.budget.severity == chosen]
    # An utterance that was kept for being among the worst has audio in some of its rows only.
    kept = Counter(result.id for result in results if result.audio)
    ids = list(dict.fromkeys(result.id for result in rows))
    most = max(kept[name] for name in ids)
    ids = [name for name in ids if kept[name] == most]
    example = [result for result in rows if result.id == ids[len(ids) // 2]][:_MOST_CHANGE_PANELS]
    return [row for row in example if has_audio(folder, row) and row.clean_audio == example[0].clean_audio]


def _clean_twin(attacked: Result, run: Run) -> list[Result]:
    """Without hypotheses if eps 0 was not run."""
    if not (streams := clean_streams(run.folder, attacked)):
        return []
    heard = run.heard_clean(attacked) or []
    return [replace(attacked, eps=0, snr_db=None, audio=attacked.clean_audio, stream_audio=streams, hypotheses=heard)]
