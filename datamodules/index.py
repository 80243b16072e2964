"""The lengths of audio that decoded well, kept in the cache so that no file is decoded again while it stays the same.

There is an index file for each folder of audio, so any subset, split or manifest of a corpus finds the same entries.
"""

import gzip
import hashlib
import json
import logging
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple

from mishear.core.audio import audio_seconds
from mishear.core.download import cache_folder
from mishear.core.errors import InputError
from mishear.core.files import write_file
from mishear.core.progress import tracked
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.corpus import MISSING, Fault, Utterance

_VERSION = 1  # raise it when a file that passed before would now be refused, or get another length
_SECONDS_BETWEEN_SAVES = 20

Records = dict[str, tuple[str, float]]  # by name: the stamp of the files, and the seconds

log = logging.getLogger(__name__)


class _Unknown(NamedTuple):
    position: int
    folder: str
    name: str
    stamp: str


def measure(utterances: Sequence[Utterance]) -> list[float | Fault]:
    """For each utterance its seconds, or what is wrong with its audio. Faults are looked at anew each time."""
    index = _Index()
    outcomes: dict[int, float | Fault] = {}
    unknown = []
    for position, utterance in enumerate(tracked(utterances, "looking for audio", len(utterances), "utterances")):
        folder, _, name = str(utterance.path).rpartition(os.sep)
        if utterance.mixture:
            name = _digest(repr(utterance.mixture))
        stamp = " ".join(map(_stamp, utterance.files))
        known_stamp, seconds = index.records(folder).get(name, (None, 0.0))
        if stamp == known_stamp:
            outcomes[position] = seconds
        else:
            unknown.append(_Unknown(position, folder, name, stamp))
    try:
        with ThreadPool() as pool:
            decoded = zip(unknown, pool.imap(_decode, [utterances[item.position] for item in unknown]), strict=True)
            for item, outcome in tracked(decoded, "indexing audio", len(unknown), "utterances"):
                outcomes[item.position] = outcome
                if not isinstance(outcome, Fault):
                    index.add(item, outcome)
    finally:
        index.save()
    return [outcomes[position] for position in range(len(utterances))]


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def _decode(utterance: Utterance) -> float | Fault:
    try:
        if utterance.mixture:
            return len(utterance.mixture.render().audio) / SAMPLE_RATE
        return audio_seconds(utterance.path)
    except InputError as error:
        # A mixture stops at its first bad file.
        causes = [cause for path in utterance.files if (cause := _cause(path))] if utterance.mixture else []
        return Fault("unreadable" if all(map(_stamp, utterance.files)) else MISSING, "; ".join(causes) or str(error))


def _cause(path: Path) -> str | None:
    try:
        audio_seconds(path)
    except InputError as error:
        return str(error)
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:32]


class _Index:
    """Jobs share it without a lock. Files are replaced whole, so a race costs at most a second decoding."""

    def __init__(self) -> None:
        self._root = cache_folder() / "index" / f"v{_VERSION}"
        self._loaded: dict[str, Records] = {}
        self._unsaved: defaultdict[str, Records] = defaultdict(dict)
        self._saved_at = time.monotonic()
        self._is_writable = True

    def records(self, folder: str) -> Records:
        if folder not in self._loaded:
            self._loaded[folder] = self._read(folder)
        return self._loaded[folder]

    def add(self, item: _Unknown, seconds: float) -> None:
        self._unsaved[item.folder][item.name] = item.stamp, seconds
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:  # a job that is killed saves nothing at its end
            self.save()

    def save(self) -> None:
        while self._unsaved and self._is_writable:
            folder, added = self._unsaved.popitem()
            merged = self._read(folder) | added  # another job may have saved since this one read
            try:
                write_file(self._file(folder), gzip.compress(json.dumps(merged).encode(), compresslevel=1))
            except InputError:
                self._is_writable = False
                log.warning("Cannot save an index in %s; set MISHEAR_CACHE to decode the audio only once.", self._root)
        self._saved_at = time.monotonic()

    def _read(self, folder: str) -> Records:
        """Gzip's checksum tells a damaged file, which counts as empty."""
        try:
            stored = json.loads(gzip.decompress(self._file(folder).read_bytes()))
            return {name: (stamp, float(seconds)) for name, (stamp, seconds) in stored.items()}
        except (OSError, EOFError, zlib.error, ValueError, TypeError, AttributeError):
            return {}

    def _file(self, folder: str) -> Path:
        return self._root / f"{_digest(os.path.realpath(folder))}.json.gz"
