"""Pieces that several figures share."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from torch import Tensor

from mishear.core.audio import read_audio
from mishear.core.signals import Waveforms
from mishear.core.stft import Stft
from mishear.reports.wording import shortened

Key = tuple[str, Artist]  # a line of a legend

COLUMN_INCHES, PAGE_INCHES = 3.4, 7.0  # the widths of one column of a paper, and of two
DYNAMIC_RANGE_DB = 70  # from the loudest bin of a spectrogram down to its darkest colour
RANGE_WITH_CHANGE_DB = 90  # wider, where a quiet change shares the scale of the original
_MOST_KEYS = 40  # in a legend
_CHARACTERS_PER_INCH, _LINE_INCHES, _KEY_CHARACTERS = 16, 0.16, 7  # of a legend's text, and the room that a key takes
_COLOURS = ("#004488", "#e69f00", "#bb5566", "#009e73", "#000000", "#56b4e9", "#882288")  # dark and light in turn
_MARKERS = "os^Dv<>PX"  # nine against seven colours, so that a pair comes back only after 63 models


def magnitudes(clip: Path | Tensor) -> np.ndarray:
    """Return the magnitude spectrogram, (bins, frames), of an audio file or of one clip's samples."""
    samples = read_audio(clip) if isinstance(clip, Path) else clip
    return Stft().magnitudes(Waveforms.from_clips([samples])).magnitudes[0].numpy()


def model_style(index: int) -> dict[str, Any]:
    """Return the colour and the marker of a model. The marker alone tells it from the others."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def model_keys(labels: Sequence[str]) -> list[Key]:
    """Return the legend's keys of the models that were drawn in this order."""
    return [(label, Line2D([], [], **model_style(index))) for index, label in enumerate(labels)]


def line_key(linestyle: Any) -> Artist:
    """Return the legend's key of a style of line, whatever the model."""
    return Line2D([], [], color="0.3", linestyle=linestyle)


def add_legend(figure: Figure, keys: Sequence[Key]) -> None:
    """Add a legend below the panels, which keep their size."""
    room = int(_CHARACTERS_PER_INCH * figure.get_figwidth())
    labels = [shortened(label, room - _KEY_CHARACTERS, keep_end=True) for label, _ in keys[:_MOST_KEYS]]
    columns = max(1, min(len(labels), room // (max(map(len, labels), default=0) + _KEY_CHARACTERS)))
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * math.ceil(len(labels) / columns))
    title = f"The first {len(labels)} of {len(keys)} lines" if len(keys) > len(labels) else None
    artists = [artist for _, artist in keys[: len(labels)]]
    legend = figure.legend(artists, ["-"] * len(labels), loc="outside lower center", ncols=columns, title=title)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # given at once, a name that starts with "_" would be hidden
