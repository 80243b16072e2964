"""A user's own recordings of noise or of rooms, and the channels that draw from them."""

import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from torch import Tensor

from mishear.core.audio import audio_files, read_audio
from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.transform import Transform

# All is read at the start and kept in memory, so that a bad file cannot stop a run halfway.
_MOST_FILES, _MOST_SAMPLES = 256, 3600 * SAMPLE_RATE


@dataclass(frozen=True)
class Recordings:
    """The first channel of each file at a path, at 16 kHz. It prints as the path's last part and a checksum."""

    name: str
    checksum: int
    clips: tuple[Tensor, ...] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.name}#{self.checksum:08x}"

    @staticmethod
    def at(place: str) -> "Recordings":
        """Read a file, or evenly spaced files from in and below a folder."""
        path = Path(place).expanduser().resolve()
        if not path.exists():
            raise InputError(f"there is no file or folder {place}")
        if not (files := _chosen_files(path, path.stat().st_ctime_ns) if path.is_dir() else (path,)):
            raise InputError(f"no file in {place} is named like audio, such as .wav or .mp3")
        return _read(path.name, files, tuple((own.st_size, own.st_ctime_ns) for own in map(Path.stat, files)))


@lru_cache(maxsize=8)  # every copy of an attack asks again
def _chosen_files(folder: Path, _version: int) -> tuple[Path, ...]:
    count = min(len(files := audio_files(folder)), _MOST_FILES)
    return tuple(files[number * len(files) // count] for number in range(count))


@lru_cache(maxsize=8)
def _read(name: str, files: tuple[Path, ...], _versions: object) -> Recordings:
    clips, checksum = [], 0
    for file in files:
        clip = read_audio(file, first_channel=True)
        if clip.min() == clip.max():
            raise InputError(f"{file} is silent; use another recording, or take it out of its folder")
        start = int((clip != 0).byte().argmax())
        clips.append(clip[start : start + _MOST_SAMPLES // len(files)].clone())
        checksum = zlib.crc32(file.read_bytes(), checksum)
    return Recordings(name, checksum, tuple(clips))


@dataclass(frozen=True)
class FromRecordings(Transform):
    """A channel that gives each clip one of the user's recordings."""

    is_random = True
    recordings: Recordings = field(kw_only=True)

    def __str__(self) -> str:
        return f"{super().__str__()}@{self.recordings}"

    def _recording_for(self, clip: Tensor) -> Tensor:
        return self.recordings.clips[self._one_of(len(self.recordings.clips), clip)]
