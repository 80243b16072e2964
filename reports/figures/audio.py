"""Spectrograms and waveforms of one utterance, before and after the attack."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from mishear.core.audio import read_audio
from mishear.core.signals import SAMPLE_RATE
from mishear.core.stft import Stft
from mishear.reports.figures.panels import DYNAMIC_RANGE_DB, magnitudes
from mishear.reports.wording import shortened
from mishear.run_files.rows import Result


def change_figure(rows: Sequence[Result], folder: Path) -> Figure:
    """Draw an utterance's spectrogram, and below it what the attack on each model changed. `rows` has one for each."""
    figure = Figure((10, 2.4 * (1 + len(rows))), layout="constrained")
    top, *panels = figure.subplots(1 + len(rows), sharex=True)
    clean = magnitudes(folder / str(rows[0].clean_audio))
    floor = clean.max() * 10 ** (-DYNAMIC_RANGE_DB / 20)
    top.set_title(f"{shortened(rows[0].id, 80)}, clean: {_quoted(rows[0].references)}")
    figure.colorbar(_spectrogram(top, 20 * np.log10(clean + floor), "magma"), label="magnitude, dB", pad=0.01)
    changes = [20 * np.log10((magnitudes(folder / str(row.audio)) + floor) / (clean + floor)) for row in rows]
    limit = max(float(np.quantile(np.abs(changes), 0.99)), 0.01)  # so that a few extreme bins do not wash out the rest
    for axes, row, change in zip(panels, rows, changes, strict=True):
        attacked = shortened(row.made_against or row.recognizer, 100)
        listener = shortened(f" by {row.recognizer}", 100) if row.made_against else ""
        axes.set_title(f"Change at {row.budget.label} against {attacked}\nheard{listener} as {_quoted(row.hypotheses)}")
        figure.colorbar(_spectrogram(axes, change, "RdBu_r", Normalize(-limit, limit)), label="change, dB", pad=0.01)
    panels[-1].set_xlabel("seconds")
    return figure


def waveform_figure(rows: Sequence[Result], folder: Path) -> Figure:
    """Draw the waveforms of a mixture and its streams. `rows` are that mixture's, and each gets a column."""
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
    """Draw the same panels as `waveform_figure`, as spectrograms on one scale."""
    figure = _grid_figure(rows)
    top = 20 * np.log10(magnitudes(folder / str(rows[0].clean_audio)).max())
    scale = Normalize(top - DYNAMIC_RANGE_DB, top)
    for axes, path, _ in _panels(figure, rows):
        drawn = _spectrogram(axes, 20 * np.log10(magnitudes(folder / path)), "magma", scale)
        axes.label_outer()
    figure.colorbar(drawn, ax=figure.axes, label="magnitude, dB", pad=0.01, aspect=40)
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
        heard = [f", heard as\n{_quoted([text], 60)}" for text in row.hypotheses] or [""] * len(row.references)
        titles += [f"Speaker {n}'s stream{text}" for n, text in enumerate(heard, 1)]
        for axes, title, path in zip(column, titles, [str(row.audio), *(row.stream_audio or ())], strict=True):
            axes.set(title=title, xlabel="seconds")
            yield axes, path, row


def _spectrogram(axes: Axes, image: np.ndarray, cmap: str, norm: Normalize | None = None) -> AxesImage:
    extent = (0, image.shape[1] * Stft.hop / SAMPLE_RATE, 0, SAMPLE_RATE / 2 / 1000)  # seconds, and kHz
    axes.set_ylabel("kHz")
    return axes.imshow(image, cmap, aspect="auto", origin="lower", extent=extent, norm=norm)


def _quoted(texts: list[str], most: int = 80) -> str:
    return f'"{shortened(" | ".join(texts), most)}"'
