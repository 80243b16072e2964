"""Which figures a report has, their common style, and their files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mishear.core.files import safe_name, write_file
from mishear.reports.analysis.cell import in_run
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.grouping import grouped
from mishear.reports.analysis.run import Run
from mishear.reports.figures.audio import change_figure, stream_spectrogram_figure, waveform_figure
from mishear.reports.figures.clips import clean_twin, example_rows
from mishear.reports.figures.curves import error_rate_figure, loss_figure
from mishear.reports.figures.damage import damage_figure, snr_figure
from mishear.reports.figures.history import history_figure
from mishear.run_files.names import FIGURES_FOLDER
from mishear.run_files.rows import Result

_DPI = 220
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "figure.dpi": _DPI,
    "savefig.dpi": _DPI,
    "font.size": 8,  # figures are drawn at their size in print
    "axes.titlesize": 8,
    "figure.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "axes.titley": 1.0,  # where titles end up anyway; searching for the place costs a tenth of the drawing
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def draw_figures(comparison: Comparison, folder: Path, with_pdf: bool) -> dict[str, bytes]:
    """Write every figure into `folder`'s `figures/`, and return the PNGs by their names, without the suffix."""
    with styled():
        figures = chain(_curves(comparison), _others(comparison))
        return {name: write_figure(figure, name, folder, with_pdf) for name, figure in figures}


def write_figure(figure: Figure, name: str, folder: Path, with_pdf: bool) -> bytes:
    """Write one figure into `folder`'s `figures/`, and return its PNG."""
    write_file(folder / FIGURES_FOLDER / f"{name}.png", png := to_png(figure))
    if with_pdf:
        figure.set_layout_engine("none")  # it is laid out already
        figure.savefig(pdf := io.BytesIO(), format="pdf")
        write_file(folder / FIGURES_FOLDER / f"{name}.pdf", pdf.getvalue())
    return png


def draw_curves(comparison: Comparison) -> dict[str, bytes]:
    """Return the PNGs of the figures that need only rows, by the same names. No file is written."""
    with styled():
        return {name: to_png(figure) for name, figure in _curves(comparison)}


@contextmanager
def styled() -> Iterator[None]:
    """Meanwhile, figures are made and drawn in the style of all reports."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name in a script that the font lacks
        yield


def to_png(figure: Figure) -> bytes:
    """Draw a figure."""
    FigureCanvasAgg(figure).print_png(png := io.BytesIO())  # savefig would draw everything twice
    return png.getvalue()


def _curves(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    for number, group in enumerate(comparison.groups, start=1):
        for name, draw in ("error_rates", error_rate_figure), ("snr", snr_figure), ("damage", damage_figure):
            if figure := draw(group.cells):
                yield name + f"-{number}" * (number > 1), figure
    for run in comparison.runs:
        if rows := [row for row in run.results if row.losses and (row.separator or row.targets)]:
            named = grouped(rows, partial(_condition_label, run))
            yield _of_run("loss", run), loss_figure(named)


def _others(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    if comparison.histories:
        yield "history", history_figure(comparison.histories)
    for run in comparison.runs:
        examples = example_rows(run)
        if examples and examples[0].separator is None:
            yield _of_run("spectrogram", run), change_figure(examples, run)
        elif examples:
            rows = [*clean_twin(run, examples[0]), examples[0]]
            yield _of_run("waveforms", run), waveform_figure(rows, run.folder)
            yield _of_run("spectrogram", run), stream_spectrogram_figure(rows, run.folder)


def _of_run(name: str, run: Run) -> str:
    return name if run.label is None else f"{name}-{safe_name(run.label)}"


def _condition_label(run: Run, row: Result) -> str:
    return in_run(run.label, f"{run.model_label(row)}, {row.budget.label}")
