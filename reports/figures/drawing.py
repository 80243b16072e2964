"""Which figures a report has, their common style, and their files."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mishear.core.files import safe_name, write_file
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.run import Run
from mishear.reports.figures.audio import change_figure, stream_spectrogram_figure, waveform_figure
from mishear.reports.figures.clips import clean_twin, example_rows
from mishear.reports.figures.curves import error_rate_figure, loss_figure
from mishear.reports.figures.history import history_figure
from mishear.reports.wording import shortened
from mishear.run_files.names import FIGURES_FOLDER

_DPI = 130
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "savefig.dpi": _DPI,
    "axes.titley": 1.0,  # where titles end up anyway; searching for the place costs a tenth of the drawing
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def draw_figures(comparison: Comparison, folder: Path, with_pdf: bool) -> dict[str, bytes]:
    """Write every figure into `folder`'s `figures/`, and return the PNGs by their names, without the suffix."""
    pngs = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name in a script that the font lacks
        for name, figure in _figures(comparison):
            figure.dpi = _DPI
            FigureCanvasAgg(figure).print_png(png := io.BytesIO())  # savefig would draw everything twice
            pngs[name] = png.getvalue()
            write_file(folder / FIGURES_FOLDER / f"{name}.png", pngs[name])
            if with_pdf:
                figure.savefig(pdf := io.BytesIO(), format="pdf")
                write_file(folder / FIGURES_FOLDER / f"{name}.pdf", pdf.getvalue())
    return pngs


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
    examples = example_rows(run)
    if examples and examples[0].separator is None:
        yield "spectrogram", change_figure(examples, run.folder)
    elif examples:
        rows = [*clean_twin(run, examples[0]), examples[0]]
        yield "waveforms", waveform_figure(rows, run.folder)
        yield "spectrogram", stream_spectrogram_figure(rows, run.folder)
