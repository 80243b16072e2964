"""Pieces that several figures share."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from mishear.core.audio import read_audio
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.core.stft import Stft

DYNAMIC_RANGE_DB = 70


def magnitudes(path: Path) -> np.ndarray:
    return Stft().magnitudes(Waveforms.from_clips([read_audio(path)])).magnitudes[0].numpy()


def draw_spectrogram(axes: Axes, image: np.ndarray, colours: str, low: float | None, high: float | None) -> AxesImage:
    extent = (0, image.shape[1] * Stft.hop / SAMPLE_RATE, 0, SAMPLE_RATE / 2000)
    axes.set_ylabel("kHz")
    return axes.imshow(image, colours, aspect="auto", origin="lower", extent=extent, vmin=low, vmax=high)


def quoted(texts: list[str], most: int = 80) -> str:
    text = " | ".join(texts)
    return f'"{text}"' if len(text) <= most else f'"{text[: most - 3]}..."'
