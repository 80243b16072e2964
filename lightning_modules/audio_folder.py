"""A run's `audio/`."""

from collections.abc import Collection
from pathlib import Path

from torch import Tensor

from mishear.core.audio import decode_wav, encode_wav
from mishear.core.files import safe_name
from mishear.core.signals import Waveforms


class AudioFolder:
    """Every clip passes through WAV data. Only those of `saved_ids` reach the disk."""

    def __init__(self, folder: Path, saved_ids: Collection[str]) -> None:
        self.folder = folder
        self.saved_ids = set(saved_ids)

    def deliver(self, audio: Waveforms, ids: list[str], place: str | None) -> Waveforms:
        files = [self._save(clip, self.path(name, place)) for name, clip in zip(ids, audio.clips(), strict=True)]
        return Waveforms.from_clips([decode_wav(data).to(audio.samples.device) for data in files])

    def save_streams(self, name: str, streams: Tensor, place: str) -> list[str] | None:
        paths = [self.path(name, place, f"_s{number}") for number in range(1, len(streams) + 1)]
        for stream, path in zip(streams, paths, strict=True):
            self._save(stream, path)
        return list(filter(None, paths)) or None

    def path(self, name: str, place: str | None, suffix: str = "") -> str | None:
        return f"audio/{place}/{safe_name(name)}{suffix}.wav" if place and name in self.saved_ids else None

    def _save(self, clip: Tensor, path: str | None) -> bytes:
        data = encode_wav(clip)
        if path is not None:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_bytes(data)
        return data
