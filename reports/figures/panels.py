"""Pieces that several figures share."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from torch import Tensor

from mishear.core.audio import read_audio
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.core.stft import Stft
from mishear.reports.wording import shortened

DYNAMIC_RANGE_DB = 70
_MOST_KEYS = 40


def magnitudes(path: Path) -> np.ndarray:
    return magnitudes_of(read_audio(path))


def magnitudes_of(samples: Tensor) -> np.ndarray:
    return Stft().magnitudes(Waveforms.from_clips([samples])).magnitudes[0].numpy()


def draw_spectrogram(axes: Axes, image: np.ndarray, colours: str, low: float | None, high: float | None) -> AxesImage:
    extent = (0, image.shape[1] * Stft.hop / SAMPLE_RATE, 0, SAMPLE_RATE / 2000)
    axes.set_ylabel("kHz")
    return axes.imshow(image, colours, aspect="auto", origin="lower", extent=extent, vmin=low, vmax=high)


def quoted(texts: list[str], most: int = 80) -> str:
    return f'"{shortened(" | ".join(texts), most)}"'


def add_legend(figure: Figure, keys: Sequence[Artist], labels: Sequence[str]) -> None:
    """Below the panels, which keep their size however many models there are."""
    labels = [shortened(label, 110, keep_end=True) for label in labels[:_MOST_KEYS]]
    columns = 2 if max(map(len, labels), default=0) * 2 < 12 * figure.get_figwidth() else 1
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / columns))
    title = f"The first {len(labels)} of {len(keys)} lines" if len(keys) > len(labels) else None
    legend = figure.legend(
        keys[: len(labels)], ["-"] * len(labels), loc="outside lower center", ncols=columns, frameon=False, title=title
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # given at once, a name that starts with "_" would be hidden
