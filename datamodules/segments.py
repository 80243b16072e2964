"""Parts of recordings. A long recording is decoded once, when it is indexed, and is read by seeking from then on."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from torch import Tensor

from mishear.core.audio import Recording
from mishear.core.audio_spans import FileMap, read_mapped, read_span
from mishear.core.decoding import AudioInputError, Mark
from mishear.core.errors import InputError
from mishear.core.files import write_file
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE
from mishear.core.signatures import signature
from mishear.datamodules.clips import Clip, Content, IndexKey, file_key, index_file, stamp_of

DURATION_SLACK = 0.25  # seconds; manifests round them, and MP3 decoders differ
_LARGEST_OVERSHOOT = 0.5  # seconds by which a part may pass the end of its file, as in Kaldi
_SHORTEST_MAPPED = 20  # seconds; a shorter file is decoded whole, which spares the cache a map for each clip

Channels = tuple[int, ...] | None


class PastTheEndError(AudioInputError):
    """A part lies beyond the end of its recording."""


@dataclass(frozen=True)
class Segment(Clip):
    """A part of a file.

    Args:
        path: The file.
        start: Where the part starts, in seconds.
        end: Where it ends, or None for the end of the file.
        channels: The channels to read, counted from 0, or None for those with speech.
        may_be_whole: It stands for the whole file if it ends near the file's end, as a rounded duration would.
    """

    path: Path
    start: float = 0.0
    end: float | None = None
    channels: Channels = None
    may_be_whole: bool = False

    def __str__(self) -> str:
        end = "its end" if self.end is None else f"{self.end:.10g} s"
        return f"{self.path} from {self.start:.10g} s to {end}"

    def read(self) -> Tensor:
        try:
            if file_map := _stored_map(self.path, self.channels):
                span = read_span(self.path, file_map, *self._bounds(file_map.frames / file_map.rate))
                if span is not None:
                    return span
            whole = _last_decoded(self.path, self.channels, stamp_of(self.path))
            return whole.audio[slice(*self._bounds(whole.seconds))].clone()
        except AudioInputError as error:
            error.audio = self
            raise

    def content(self) -> Content:
        return self.content_in(decode_and_map(self.path, self.channels))

    def content_in(self, whole: Recording) -> Content:
        """Return the part's content, given its decoded file."""
        if self._is_whole(whole.seconds):
            return Content.of(whole)
        bounds = self._bounds(whole.seconds)
        clip = whole.audio[slice(*bounds)]
        # A checksum of the samples themselves would differ between machines once they are resampled.
        return Content(len(clip) / SAMPLE_RATE, derive_seed(whole.checksum, bounds, self.channels), signature(clip))

    def index_key(self) -> IndexKey:
        key = file_key(self.path)
        return key._replace(name=f"{key.name}/{self.start} {self.end} {self.channels} {self.may_be_whole}")

    def _is_whole(self, seconds: float) -> bool:
        return self.may_be_whole and (self.end is None or self.end >= seconds - DURATION_SLACK)

    def _bounds(self, seconds: float) -> tuple[int, int]:
        length = math.ceil(round(seconds * SAMPLE_RATE, 4))  # as the resampler rounds
        if self._is_whole(seconds):
            return 0, length
        end = seconds if self.end is None else self.end
        if self.start >= seconds or end > seconds + _LARGEST_OVERSHOOT:
            raise PastTheEndError(f"{self} passes the end of the file, at {seconds:.2f} s; correct the times", self)
        first, last = round(self.start * SAMPLE_RATE), length if end >= seconds else round(end * SAMPLE_RATE)
        if last <= first:
            raise AudioInputError(f"{self} holds no samples; correct the times", self)
        return first, last


def decode_and_map(path: Path, channels: Channels) -> Recording:
    """Decode all of a file, and keep in the cache what it takes to seek in it."""
    stamp = stamp_of(path)
    recording, file_map = read_mapped(path, channels)
    if file_map and recording.seconds >= _SHORTEST_MAPPED:
        with suppress(InputError):  # the index warns of a cache that cannot be written
            write_file(_map_file(path, channels), json.dumps([stamp, file_map]))
    return recording


@lru_cache(maxsize=1)
def _last_decoded(path: Path, channels: Channels, stamp: str) -> Recording:
    return decode_and_map(path, channels)


def _stored_map(path: Path, channels: Channels) -> FileMap | None:
    try:
        stamp, stored = json.loads(_map_file(path, channels).read_bytes())
        file_map = FileMap(*stored)
        return file_map._replace(marks=[Mark(*mark) for mark in file_map.marks]) if stamp == stamp_of(path) else None
    except (OSError, ValueError, TypeError):
        return None


def _map_file(path: Path, channels: Sequence[int] | None) -> Path:
    return index_file(f"{os.path.realpath(path)} {channels}", ".map.json")
