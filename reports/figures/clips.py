"""The audio that a row names, if it is in the run's folder as the run wrote it."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from mishear.core.signals import SAMPLE_RATE
from mishear.run_files.containment import stays_inside
from mishear.run_files.rows import Result


def has_audio(folder: Path, row: Result) -> bool:
    """The clean clip, the attacked one and, for a chain, its streams."""
    streams = row.stream_audio or []
    is_complete = len(streams) == (0 if row.separator is None else len(row.references))
    return is_complete and _belong_together(folder, [row.clean_audio, row.audio, *streams])


def clean_streams(folder: Path, row: Result) -> list[str]:
    try:
        paths = row.clean_stream_audio or []
    except IndexError:  # not a path that a run writes
        return []
    return paths if _belong_together(folder, [row.clean_audio, *paths]) else []


def sample_count(folder: Path, name: str | None) -> int:
    """Zero for a file that is missing, damaged, of another format or outside the folder."""
    if name is None or not stays_inside(folder, name):
        return 0
    try:
        if not (folder / name).is_file():
            return 0
        header = soundfile.info(folder / name)
    except (soundfile.LibsndfileError, OSError, TypeError, ValueError):
        return 0
    found = header.format, header.subtype, header.samplerate, header.channels
    return header.frames if found == ("WAV", "PCM_16", SAMPLE_RATE, 1) else 0


def read_samples(path: Path, most: int) -> np.ndarray:
    return soundfile.read(path, frames=most, dtype="int16")[0]


def flac_address(samples: np.ndarray) -> str:
    """Lossless, because a lossy codec would change the attack."""
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, SAMPLE_RATE, format="FLAC", subtype="PCM_16")
    return data_address("audio/flac", buffer.getvalue())


def data_address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _belong_together(folder: Path, names: Sequence[str | None]) -> bool:
    lengths = {sample_count(folder, name) for name in names}
    return len(lengths) == 1 and 0 not in lengths
