"""Spectrograms and waveforms of one utterance, before and after the attack."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from torch import Tensor

from mishear.core.audio import read_audio
from mishear.core.signals import SAMPLE_RATE
from mishear.core.stft import Stft
from mishear.reports.analysis.run import Run
from mishear.reports.figures.panels import COLUMN_INCHES, DYNAMIC_RANGE_DB, RANGE_WITH_CHANGE_DB, magnitudes
from mishear.reports.wording import shortened
from mishear.run_files.rows import Result

_TITLE_CHARACTERS, _TITLE_POINTS = 40, 7  # so many capitals of this size fit above a panel


def change_figure(rows: Sequence[Result], run: Run) -> Figure:
    """Draw an utterance's spectrogram, and on the same scale what each attack added. `rows` has one for each model."""
    figure = Figure((COLUMN_INCHES, 0.3 + 1.35 * (1 + len(rows))), layout="constrained")
    top, *panels = figure.subplots(1 + len(rows), sharex=True)
    clean = read_audio(run.folder / str(rows[0].clean_audio))
    peak = float(_decibels(clean).max())
    scale = Normalize(peak - RANGE_WITH_CHANGE_DB, peak)
    top.set_title(f"Clean speech\n{_quoted(rows[0].references)}", size=_TITLE_POINTS)
    drawn = _spectrogram(top, _decibels(clean), scale)
    for axes, row in zip(panels, rows, strict=True):
        snr = "" if row.snr_db is None else f", SNR {row.snr_db:.0f} dB"
        model = shortened(run.model_label(row), _TITLE_CHARACTERS - len(snr) - 4, keep_end=True)
        axes.set_title(f"Change for {model}{snr}\n{_quoted(row.hypotheses, 'heard as ')}", size=_TITLE_POINTS)
        _spectrogram(axes, _decibels(read_audio(run.folder / str(row.audio)) - clean), scale)
    panels[-1].set_xlabel("Time (s)")
    figure.colorbar(drawn, ax=figure.axes, label="Magnitude (dB)", pad=0.02, aspect=40)
    return figure


def waveform_figure(rows: Sequence[Result], folder: Path) -> Figure:
    """Draw the waveforms of a mixture and its streams. `rows` are that mixture's, and each gets a column."""
    figure = _grid_figure(rows)
    for axes, path, row in _panels(figure, rows):
        samples = read_audio(folder / path).numpy()
        seconds = np.arange(len(samples)) / SAMPLE_RATE
        axes.plot(seconds, samples, color="0.65", linewidth=0.3)
        if path == row.audio and row.eps:
            change = samples - read_audio(folder / str(row.clean_audio)).numpy()
            axes.plot(seconds, change, color="#a0241a", linewidth=0.3, label="the change")
            axes.legend(loc="upper right").get_lines()[0].set_linewidth(2)
        axes.set(ylabel="Amplitude\n(full scale 1)", xmargin=0)
        axes.label_outer()
    return figure


def stream_spectrogram_figure(rows: Sequence[Result], folder: Path) -> Figure:
    """Draw the same panels as `waveform_figure`, as spectrograms on one scale."""
    figure = _grid_figure(rows)
    top = _decibels(folder / str(rows[0].clean_audio)).max()
    scale = Normalize(top - DYNAMIC_RANGE_DB, top)
    for axes, path, _ in _panels(figure, rows):
        drawn = _spectrogram(axes, _decibels(folder / path), scale)
        axes.label_outer()
    figure.colorbar(drawn, ax=figure.axes, label="Magnitude (dB)", pad=0.01, aspect=40)
    return figure


def _grid_figure(rows: Sequence[Result]) -> Figure:
    return Figure((COLUMN_INCHES * len(rows), 0.3 + 1.3 * (1 + len(rows[0].references))), layout="constrained")


def _panels(figure: Figure, rows: Sequence[Result]) -> Iterator[tuple[Axes, str, Result]]:
    grid = figure.subplots(1 + len(rows[0].references), len(rows), sharex=True, sharey=True, squeeze=False)
    for column, row in zip(grid.T, rows, strict=True):
        distortion = "" if row.snr_db is None else f", SNR {row.snr_db:.1f} dB"
        titles = [f"{'Attacked' if row.eps else 'Clean'} mixture{distortion}"]
        heard = [f", heard as\n{_quoted([text])}" for text in row.hypotheses] or [""] * len(row.references)
        titles += [f"Speaker {n}'s stream{text}" for n, text in enumerate(heard, 1)]
        for axes, title, path in zip(column, titles, [str(row.audio), *(row.stream_audio or ())], strict=True):
            axes.set_title(title, size=_TITLE_POINTS)
            axes.set_xlabel("Time (s)")
            yield axes, path, row


def _decibels(clip: Path | Tensor) -> np.ndarray:
    return 20 * np.log10(magnitudes(clip))


def _spectrogram(axes: Axes, image: np.ndarray, scale: Normalize) -> AxesImage:
    extent = (0, image.shape[1] * Stft.hop / SAMPLE_RATE, 0, SAMPLE_RATE / 2 / 1000)  # seconds, and kHz
    axes.set_ylabel("Frequency (kHz)")
    axes.grid(False)
    return axes.imshow(image, "magma", aspect="auto", origin="lower", extent=extent, norm=scale)


def _quoted(texts: list[str], lead: str = "") -> str:
    quote = f'"{shortened(" | ".join(texts), 2 * _TITLE_CHARACTERS)}"' if any(texts) else "nothing"
    return textwrap.fill(lead + quote, _TITLE_CHARACTERS, max_lines=2, placeholder=' ..."')
