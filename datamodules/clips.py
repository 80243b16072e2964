"""The audio of one speaker: a whole file, or a `Clip` that knows how to read itself."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from mishear.core.audio import Recording, read_audio
from mishear.core.signatures import signature


class Content(NamedTuple):
    """What a file or a clip holds. A mixture has only its length."""

    seconds: float
    checksum: int = 0
    signature: int | None = None

    @classmethod
    def of(cls, recording: Recording) -> "Content":
        """Return the content of decoded audio."""
        return cls(recording.seconds, recording.checksum, signature(recording.audio))


class IndexKey(NamedTuple):
    """Where the index keeps a content. The entry holds for as long as the stamp stays the same."""

    folder: str
    name: str
    stamp: str


class Clip(ABC):
    """Audio that is not a whole file. Its `str` names it in messages, and reading it may raise `AudioInputError`."""

    @abstractmethod
    def read(self) -> Tensor:
        """Return the samples, mono at 16 kHz."""

    @abstractmethod
    def content(self) -> Content:
        """Return the length and the identity of the audio."""

    def index_key(self) -> IndexKey | None:
        """Return the clip's place in the index, or None if it is to leave no trace on disk."""
        return None


Audio = Path | Clip


def read_clip(audio: Audio) -> Tensor:
    """Return the samples of a file or a clip, mono at 16 kHz."""
    return read_audio(audio) if isinstance(audio, Path) else audio.read()


def index_key(audio: Audio) -> IndexKey | None:
    """Return the place of a file or a clip in the index, if it has one."""
    if isinstance(audio, Clip):
        return audio.index_key()
    folder, _, name = str(audio).rpartition(os.sep)
    return IndexKey(folder, name, stamp_of(audio))


def stamp_of(path: Path) -> str:
    """Return a file's size and modification time, or nothing if it is missing."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"
