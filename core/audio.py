"""Audio files in, 16-bit WAV out. Inside the program, audio is mono float32 at SAMPLE_RATE."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import soundfile
import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE

_FULL_SCALE = 32768
# What phones and browsers record. libsndfile reads none of them.
_CONTAINER_SUFFIXES = {".aac", ".m4a", ".mka", ".mkv", ".mov", ".mp4", ".webm", ".wma"}


def read_audio(path: Path) -> Tensor:
    with _reading(path):
        if path.suffix.lower() in _CONTAINER_SUFFIXES:
            frames, rate = _decode_container(path)
        else:
            frames, rate = soundfile.read(path, dtype="float32", always_2d=True)
        if len(frames) == 0:
            raise ValueError("it holds no samples")
        if not np.isfinite(frames).all():
            raise ValueError("it holds NaN or infinite samples")
    audio = resample(torch.from_numpy(frames).mean(dim=1), rate, SAMPLE_RATE)
    # Float files and lossy codecs can pass full scale, and clipping them would distort the speech.
    return audio / audio.abs().max().clamp_min(1.0)


def audio_seconds(path: Path) -> float:
    """The duration of a file, refusing one that `read_audio` would refuse, without decoding it where possible."""
    if path.suffix.lower() not in _CONTAINER_SUFFIXES:
        with _reading(path), soundfile.SoundFile(path) as file:
            if file.frames and file.subtype.startswith("PCM"):
                file.seek(-1, soundfile.SEEK_END)  # fails on a truncated FLAC
                return float(file.frames / file.samplerate)
    return len(read_audio(path)) / SAMPLE_RATE


def resample(audio: Tensor, rate: int, new_rate: int) -> Tensor:
    """Differentiable, along the last axis."""
    if rate == new_rate:
        return audio
    import torchaudio.functional

    return torchaudio.functional.resample(audio, rate, new_rate, lowpass_filter_width=16)


def encode_wav(audio: Tensor) -> bytes:
    # libsndfile would round down, which turns the faintest change into a whole step.
    steps = (audio.detach().cpu() * _FULL_SCALE).round().clamp(-_FULL_SCALE, _FULL_SCALE - 1)
    buffer = io.BytesIO()
    soundfile.write(buffer, steps.to(torch.int16).numpy(), SAMPLE_RATE, format="WAV", subtype="PCM_16")
    return buffer.getvalue()


def decode_wav(data: bytes) -> Tensor:
    return torch.from_numpy(soundfile.read(io.BytesIO(data), dtype="float32")[0])


def _decode_container(path: Path) -> tuple[np.ndarray, int]:
    with path.open("rb") as file, av.open(file, "r") as container:
        if not container.streams.audio:
            raise ValueError("it has no audio track")
        stream, to_float = container.streams.audio[0], av.AudioResampler(format="fltp")
        parts = [part.to_ndarray().T for frame in container.decode(stream) for part in to_float.resample(frame)]
        return np.concatenate(parts or [np.empty((0, 1))], dtype=np.float32), stream.rate


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"no such audio file: {path}")
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot read audio from {path}: {error.error_string}") from None
    except av.FFmpegError as error:
        raise InputError(f"cannot read audio from {path}: {error.strerror}") from None
    except (ValueError, TypeError, OSError) as error:  # TypeError: a headerless .raw file
        raise InputError(f"cannot read audio from {path}: {error}") from None
