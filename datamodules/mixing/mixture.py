"""Mixtures of speakers: stored ones, and ones made as LibriMix makes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mishear.core.audio import read_audio, repeated, resample, without_offset
from mishear.core.decoding import AudioInputError
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.clips import Audio, read_clip

_POWER_FLOOR = 1e-12


class Mixed(NamedTuple):
    """The samples of a mixture, and of each speaker in it."""

    audio: Tensor
    sources: Tensor  # (speakers, time)


@dataclass(frozen=True)
class Noise:
    """A recording, at a fixed gain or else `snr_db` below the speech."""

    path: Path
    gain: float | None = None
    snr_db: float = 0.0

    def under(self, speech: Tensor) -> Tensor:
        """Return the noise at the length of `speech` and at its level."""
        noise = repeated(read_audio(self.path, first_channel=True), len(speech))
        if self.gain is not None:
            return self.gain * noise
        if noise.min() == noise.max():
            raise AudioInputError(f"the noise in {self.path} is silent; take the file out of its folder", self.path)
        return noise * (_rms(speech) / _rms(noise) * 10 ** (-self.snr_db / 20))


@dataclass(frozen=True)
class StoredMixture:
    """A mixture that was made beforehand, with its sources."""

    path: Audio
    sources: Sequence[Audio]
    noise: Noise | None = None

    @property
    def files(self) -> Sequence[Audio]:
        return [self.path, *self.sources, *([self.noise.path] if self.noise else [])]

    def render(self) -> Mixed:
        audio, sources = read_clip(self.path), [read_clip(path) for path in self.sources]
        for path, source in zip(self.sources, sources, strict=True):
            if len(source) != len(audio):
                raise AudioInputError(f"{path} is not as long as its mixture, {self.path}", path)
        if self.noise is not None:
            audio = audio + self.noise.under(audio)
        return _unclipped(audio, torch.stack(sources))


@dataclass(frozen=True)
class Recipe:
    """LibriMix's `max` mode: all start together, and the mixture lasts as long as the longest."""

    sources: Sequence[Audio]
    gains: Sequence[float]
    noise: Noise | None = None
    sample_rate: int = SAMPLE_RATE  # of the file that this stands for; the result is at SAMPLE_RATE
    gains_are_levels: bool = False  # each is then the RMS that its source is brought to

    @property
    def files(self) -> Sequence[Audio]:
        return [*self.sources, *([self.noise.path] if self.noise else [])]

    def render(self) -> Mixed:
        clips = [read_clip(path) for path in self.sources]
        if self.gains_are_levels:
            clips = [clip / _rms(clip) for clip in clips]
        clips = [gain * clip for gain, clip in zip(self.gains, clips, strict=True)]
        noise = [] if self.noise is None else [self.noise.under(pad_sequence(clips).sum(dim=1))]
        parts = pad_sequence([self._at_file_rate(clip) for clip in clips + noise], batch_first=True)
        audio, sources = _unclipped(parts.sum(dim=0), parts[: len(clips)])
        return Mixed(self._as_if_stored(audio), self._as_if_stored(sources))

    def _at_file_rate(self, clip: Tensor) -> Tensor:
        if self.sample_rate == SAMPLE_RATE:
            return clip
        from scipy.signal import resample_poly  # slow to import

        return torch.from_numpy(resample_poly(clip.numpy(), self.sample_rate, SAMPLE_RATE))

    def _as_if_stored(self, audio: Tensor) -> Tensor:
        return resample((audio * 2**15).floor() / 2**15, self.sample_rate, SAMPLE_RATE)  # LibriMix rounds down


Mixture = StoredMixture | Recipe  # each has its speakers as `sources`, and all that `render` reads as `files`


def _unclipped(audio: Tensor, sources: Tensor) -> Mixed:
    peak = max(1.0, float(audio.abs().max()), float(sources.abs().max()))
    return Mixed(audio / peak, sources / peak)


def _rms(clip: Tensor) -> float:
    return math.sqrt(float(without_offset(clip).square().mean()) + _POWER_FLOOR)
