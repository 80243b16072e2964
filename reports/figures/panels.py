"""Pieces that several figures share."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from torch import Tensor

from mishear.core.audio import read_audio
from mishear.core.signals import Waveforms
from mishear.core.stft import Stft
from mishear.reports.wording import shortened

DYNAMIC_RANGE_DB = 70  # from the loudest bin of a spectrogram down to its darkest colour
_MOST_KEYS = 40  # in a legend
_CHARACTERS_PER_INCH, _LINE_INCHES = 12, 0.22  # of a legend's text


def magnitudes(clip: Path | Tensor) -> np.ndarray:
    """Return the magnitude spectrogram, (bins, frames), of an audio file or of one clip's samples."""
    samples = read_audio(clip) if isinstance(clip, Path) else clip
    return Stft().magnitudes(Waveforms.from_clips([samples])).magnitudes[0].numpy()


def add_legend(figure: Figure, labels: Sequence[str], keys: Sequence[Artist] = ()) -> None:
    """Add a legend below the panels, which keep their size. By default the keys are lines in the cycle's colours."""
    keys = keys or [Line2D([], [], color=f"C{index}") for index in range(len(labels))]
    labels = [shortened(label, 110, keep_end=True) for label in labels[:_MOST_KEYS]]
    columns = 2 if max(map(len, labels), default=0) * 2 < _CHARACTERS_PER_INCH * figure.get_figwidth() else 1
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * math.ceil(len(labels) / columns))
    title = f"The first {len(labels)} of {len(keys)} lines" if len(keys) > len(labels) else None
    legend = figure.legend(
        keys[: len(labels)], ["-"] * len(labels), loc="outside lower center", ncols=columns, frameon=False, title=title
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # given at once, a name that starts with "_" would be hidden
