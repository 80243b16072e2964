"""Audio files in, 16-bit WAV out. Inside the program, audio is mono float32 at SAMPLE_RATE."""

import io
import re
from pathlib import Path

import av
import numpy as np
import soundfile
import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE

_FULL_SCALE = 32768
_HEADER_SLACK = 256  # some recorders count their own header as data
_UNKNOWN_SIZE = 0x7F000000  # programs that write to a pipe declare a size of 2 or 4 GB
# What phones and browsers record. libsndfile reads none of them.
_CONTAINER_SUFFIXES = (".aac", ".m4a", ".mka", ".mkv", ".mov", ".mp4", ".webm", ".wma")
_SOUND_FILE_SUFFIXES = (
    ".wav",
    ".flac",
    ".mp3",
    ".ogg",
    ".oga",
    ".opus",
    ".aif",
    ".aiff",
    ".au",
    ".caf",
    ".sph",
    ".w64",
)
_AUDIO_SUFFIXES = _SOUND_FILE_SUFFIXES + _CONTAINER_SUFFIXES
_MOST_BYTES = 4 * 10**9
_MOST_HOURS = 3
_MOST_SAMPLES = 11 * 10**8  # over all channels; 3 hours of 48 kHz stereo stay below


def is_audio_name(name: str) -> bool:
    return name.lower().endswith(_AUDIO_SUFFIXES)


def read_audio(path: Path, first_channel: bool = False) -> Tensor:
    frames, rate = _decode(path)
    audio = resample(torch.from_numpy(frames[:, :1] if first_channel else frames).mean(dim=1), rate, SAMPLE_RATE)
    # Float files and lossy codecs can pass full scale, and clipping them would distort the speech.
    return within_full_scale(audio)


def within_full_scale(audio: Tensor) -> Tensor:
    """Turned down as a whole, if any sample would clip."""
    return audio / audio.abs().max().clamp_min(1.0)


def audio_seconds(path: Path) -> float:
    """Decodes the whole file, because a header says nothing of damage further on."""
    frames, rate = _decode(path)
    return len(frames) / rate


def resample(audio: Tensor, rate: int, new_rate: int) -> Tensor:
    """Differentiable, along the last axis."""
    if rate == new_rate:
        return audio
    import torchaudio.functional

    return torchaudio.functional.resample(audio, rate, new_rate, lowpass_filter_width=16)


def as_16_bit(audio: Tensor) -> Tensor:
    """What `encode_wav` would keep."""
    return (audio * _FULL_SCALE).round().clamp(-_FULL_SCALE, _FULL_SCALE - 1) / _FULL_SCALE


def straight_through(values: Tensor, original: Tensor) -> Tensor:
    """`values`, with the gradient of `original`."""
    return values.detach() + (original - original.detach())


def encode_wav(audio: Tensor) -> bytes:
    # libsndfile would round down, which turns the faintest change into a whole step.
    steps = as_16_bit(audio.detach().cpu()) * _FULL_SCALE
    buffer = io.BytesIO()
    soundfile.write(buffer, steps.to(torch.int16).numpy(), SAMPLE_RATE, format="WAV", subtype="PCM_16")
    return buffer.getvalue()


def decode_wav(data: bytes) -> Tensor:
    return torch.from_numpy(soundfile.read(io.BytesIO(data), dtype="float32")[0])


def _decode(path: Path) -> tuple[np.ndarray, int]:
    try:
        if not path.is_file():
            raise InputError(f"no such audio file: {path}")
        if (size := path.stat().st_size) > _MOST_BYTES:
            raise ValueError(f"it has {size / 1e9:.1f} GB, and the limit is {_MOST_BYTES / 1e9:g} GB; split it")
        frames, rate = (_decode_container if path.suffix.lower() in _CONTAINER_SUFFIXES else _decode_sound_file)(path)
        if len(frames) == 0:
            raise ValueError("it holds no samples")
        if not np.isfinite(frames).all():
            raise ValueError("it holds NaN or infinite samples")
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot read audio from {path}: {error.error_string}") from None
    except av.FFmpegError as error:
        raise InputError(f"cannot read audio from {path}: {error.strerror}") from None
    except (ValueError, TypeError, OSError) as error:  # TypeError: a headerless .raw file
        raise InputError(f"cannot read audio from {path}: {error}") from None
    return frames, rate


def _check_length(frames: float, rate: int, channels: int) -> None:
    if frames > _MOST_HOURS * 3600 * rate:
        raise ValueError(f"it lasts longer than the limit of {_MOST_HOURS} hours; split it")
    if frames * channels > _MOST_SAMPLES:
        raise ValueError(f"it holds more than the limit of {_MOST_SAMPLES:,} samples; split it, or convert it to mono")


def _decode_sound_file(path: Path) -> tuple[np.ndarray, int]:
    with soundfile.SoundFile(path) as file:
        # libsndfile reads a WAV that was cut short as a shorter one, and only notes that in its log.
        sizes = re.search(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) + _HEADER_SLACK < int(sizes[1]) < _UNKNOWN_SIZE:
            raise ValueError(f"it is cut short, with {sizes[2]} of {sizes[1]} bytes")
        _check_length(file.frames, file.samplerate, file.channels)
        return file.read(file.frames, dtype="float32", always_2d=True), file.samplerate


def _decode_container(path: Path) -> tuple[np.ndarray, int]:
    with path.open("rb") as file, av.open(file, "r") as container:
        if not container.streams.audio:
            raise ValueError("it has no audio track")
        stream, to_float = container.streams.audio[0], av.AudioResampler(format="fltp")
        _check_length((container.duration or 0) / av.time_base * stream.rate, stream.rate, stream.channels)
        parts, frames = [], 0
        for frame in container.decode(stream):
            frames += frame.samples
            _check_length(frames, frame.rate, stream.channels)  # a browser's recording declares no length
            parts += [part.to_ndarray().T for part in to_float.resample(frame)]
        return np.concatenate(parts or [np.empty((0, 1))], dtype=np.float32), stream.rate
