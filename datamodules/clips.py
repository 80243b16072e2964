"""The audio of one speaker: a whole file, or a `Clip` that knows how to read itself."""

import hashlib
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from mishear.core.audio import Recording, read_audio
from mishear.core.decoding import AudioInputError
from mishear.core.download import cache_folder
from mishear.core.errors import InputError
from mishear.core.signatures import signature

_INDEX_VERSION = 2  # raise it when a file that passed before would now be refused, or get other samples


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


class StoredClip(Clip):
    """Audio that is an item of a list or a table. It is fetched anew each time, so a large set is never in memory."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._content: Content | None = None

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def decode(self) -> Recording:
        """Fetch the audio, or raise `InputError`."""

    def read(self) -> Tensor:
        return self._decoded().audio

    def content(self) -> Content:
        self._content = self._content or Content.of(self._decoded())
        return self._content

    def _decoded(self) -> Recording:
        try:
            return self.decode()
        except InputError as error:
            raise AudioInputError(str(error) if self.name in str(error) else f"{self}: {error}", self) from None


Audio = Path | Clip


def read_clip(audio: Audio) -> Tensor:
    """Return the samples of a file or a clip, mono at 16 kHz."""
    return read_audio(audio) if isinstance(audio, Path) else audio.read()


def file_key(path: Path) -> IndexKey:
    """Return the place of a whole file in the index."""
    folder, _, name = str(path).rpartition(os.sep)
    return IndexKey(folder, name, stamp_of(path))


def index_file(subject: str, suffix: str) -> Path:
    """Return the file in the cache that holds what is known of `subject`."""
    return cache_folder() / "index" / f"v{_INDEX_VERSION}" / f"{digest(subject)}{suffix}"


def digest(text: str) -> str:
    """Return a short name that stands for any text."""
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:32]


def stamp_of(path: Path) -> str:
    """Return a file's size and modification time, or nothing if it is missing."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"
