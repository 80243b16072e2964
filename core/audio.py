"""Audio files in, 16-bit WAV out. Inside the program, audio is mono float32 at SAMPLE_RATE."""

import io
import math
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.channels import channel_signs, mixed, speech_track
from mishear.core.decoding import NamedBytes, Stretch, Track, decode
from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, zero_padding

_FULL_SCALE = 32768
_ZERO_CROSSINGS, _PASSBAND = 16, 0.99  # of the resampling filter: on each side, and as a share of the lower band
# Only for finding audio among other files. What a file holds is told by its content.
_AUDIO_SUFFIX = re.compile(
    r"\.(wav|wave|bwf|rf64|w64|flac|aif|aifc|aiff|au|caf|sph|wv|ape"
    r"|mp3|mp2|ogg|oga|opus|spx|aac|ac3|m4a|m4b|mka|weba|wma|amr|awb|3ga"
    r"|3gp|3gpp|3g2|avi|flv|m4v|mkv|mov|mp4|mpeg|mpg|ogv|webm|wmv)\Z"
)
# An offset of this share of a clip's standard deviation adds 0.1 dB to its power. Most microphones leave a smaller one.
_NEGLIGIBLE_OFFSET = 0.15
_LARGEST_OVERSHOOT = 1.5  # lossy codecs and resamplers pass full scale a little; more means another unit
_RATES = range(1000, 768001)
_STOPBAND_DB = 120
_CROSSFADE = SAMPLE_RATE // 2 + 1


class Recording(NamedTuple):
    """Decoded audio, mono at 16 kHz."""

    audio: Tensor
    seconds: float
    checksum: int  # the same on every machine, and after a lossless conversion of lossless audio


def is_audio_name(name: str) -> bool:
    """Say whether `name` ends as the name of an audio or video file does."""
    return bool(_AUDIO_SUFFIX.search(name.lower()))


def audio_files(folder: Path) -> list[Path]:
    """Return the files in and below `folder` that are named like audio and not hidden, in order."""
    return sorted(path for path in folder.rglob("[!.]*") if is_audio_name(path.name))


def read_audio(path: Path, first_channel: bool = False) -> Tensor:
    """Return all of a file's speech, or raise `AudioInputError`."""
    return _as_mono(decode_speech(path), first_channel)[0]


def read_recording(path: Path | NamedBytes) -> Recording:
    """Return what `read_audio` does, with the file's exact length and its checksum."""
    return recording_of(decode_speech(path), path)[0]


def recording_of(track: Track, path: Path | NamedBytes) -> tuple[Recording, float]:
    """Return a track of the file at `path` as a recording, and what it was divided by to stay within full scale."""
    audio, peak = _as_mono(track)
    is_exact = all(stretch.is_exact for stretch in track)
    return Recording(audio, _seconds(track), _checksum(track) if is_exact else zlib.crc32(path.read_bytes())), peak


def as_clip(samples: Tensor | np.ndarray, sample_rate: int = SAMPLE_RATE) -> Tensor:
    """Return floats of shape (samples,) in [-1, 1] as a file of them would be read: float32 at 16 kHz, on the CPU."""
    return as_recording(samples, sample_rate).audio


def as_recording(samples: Tensor | np.ndarray, sample_rate: int = SAMPLE_RATE) -> Recording:
    """Return what `as_clip` does, with the length and the checksum that a lossless file of the samples would have."""
    if isinstance(samples, list):
        samples = np.array(samples)
    elif isinstance(samples, Tensor):
        samples = (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
    if cause := _why_not_audio(samples):
        raise InputError(f"audio must be a file, or floats of shape (samples,) in [-1, 1]; this {cause}")
    if not isinstance(sample_rate, int | float | np.number) or sample_rate % 1 or int(sample_rate) not in _RATES:
        raise InputError(f"sample_rate must be a whole number from {_RATES[0]} to {_RATES[-1]}, not {sample_rate}")
    track = [Stretch(np.array(samples, np.float32)[:, None], int(sample_rate), is_exact=True)]
    return Recording(_as_mono(track)[0], _seconds(track), _checksum(track))


def _why_not_audio(samples: object) -> str | None:
    if not isinstance(samples, np.ndarray):
        return f"is a {type(samples).__name__}"
    if samples.ndim != 1 or not samples.size:
        return f"has the shape {samples.shape}"
    if samples.dtype.kind != "f":
        return f"holds {samples.dtype}"
    peak = np.abs(samples).max()
    return None if peak <= _LARGEST_OVERSHOOT else "holds NaN" if np.isnan(peak) else f"reaches {peak:g}"


def audio_seconds(path: Path) -> float:
    """Return a file's length. All of it is decoded, because a header says nothing of damage further on."""
    return _seconds(decode_speech(path))


def decode_speech(path: Path | NamedBytes) -> Track:
    """Return the track of a file that holds its speech."""
    return [stretch for tracks in decode(path) for stretch in speech_track(tracks)]


def _checksum(track: Track) -> int:
    checksum = 0
    for stretch in track:
        checksum = zlib.crc32(stretch.samples.data, checksum ^ stretch.rate)
    return checksum


def _seconds(track: Track) -> float:
    return sum(len(stretch.samples) / stretch.rate for stretch in track)


def _as_mono(track: Track, first_channel: bool = False) -> tuple[Tensor, float]:
    clips = []
    for stretch in track:
        signs = [1] + [0] * (stretch.samples.shape[1] - 1) if first_channel else channel_signs(stretch)
        clips.append(resample(mixed(stretch.samples, signs), stretch.rate, SAMPLE_RATE))
    # Float files and lossy codecs can pass full scale, and clipping them would distort the speech.
    audio = torch.cat(clips) if len(clips) > 1 else clips[0]
    peak = max(1.0, *(abs(float(extreme)) for extreme in audio.aminmax()))
    return (audio / peak if peak > 1 else audio), peak


def without_offset(audio: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Return `audio` less its constant offset, which nobody hears and which must not count as signal.

    It takes one clip, or a padded (batch, time) with its `lengths`. A negligible offset stays, bit for bit.
    """
    if lengths is None:
        return without_offset(audio[None], torch.tensor([len(audio)], device=audio.device))[0]
    offsets = audio.sum(dim=1, keepdim=True) / lengths[:, None]
    centered = zero_padding(audio - offsets, lengths)
    deviations = (centered.square().sum(dim=1, keepdim=True) / lengths[:, None]).sqrt()
    return torch.where(offsets.abs() > _NEGLIGIBLE_OFFSET * deviations, centered, audio)


def within_full_scale(audio: Tensor) -> Tensor:
    """Return `audio`, turned down as a whole if any sample would clip."""
    return audio / audio.abs().max().clamp_min(1.0)


def resample(audio: Tensor, rate: int, new_rate: int) -> Tensor:
    """Resample along the last axis, differentiably, with a sinc under a Hann window.

    Stored runs know their audio by checksums of what torchaudio's resampling gave, so this rounds exactly as that does.
    """
    if rate == new_rate:
        return audio
    step, phases = (own // math.gcd(rate, new_rate) for own in (rate, new_rate))
    cutoff = _PASSBAND * min(step, phases)
    reach = math.ceil(_ZERO_CROSSINGS * step / cutoff)
    taps, outputs = (torch.arange(*ends).to(audio) for ends in ((-reach, reach + step), (phases,)))
    times = ((taps / step - outputs[:, None] / phases) * cutoff).clamp(-_ZERO_CROSSINGS, _ZERO_CROSSINGS)
    angles = times * math.pi
    window = torch.cos(angles / _ZERO_CROSSINGS / 2) ** 2 * (cutoff / step)
    filters = torch.where(angles == 0, 1, angles.sin() / angles) * window
    padded = functional.pad(audio.reshape(-1, 1, audio.shape[-1]), (reach, reach + step))
    resampled = functional.conv1d(padded, filters[:, None], stride=step).mT.reshape(*audio.shape[:-1], -1)
    return resampled[..., : math.ceil(np.float32(audio.shape[-1] * phases / step))]


def convolve(clip: Tensor, response: Tensor, delay: int) -> Tensor:
    """Return a clip filtered along its last axis by an impulse response, at its own length and without `delay`."""
    length = clip.shape[-1]
    size = 1 << (length + response.shape[-1] - 2).bit_length()  # a size with a large prime factor is far slower
    spectrum = torch.fft.rfft(clip, size) * torch.fft.rfft(response, size)
    return torch.fft.irfft(spectrum, size)[..., delay : delay + length]


def low_pass_response(cutoff: float, transition: float) -> Tensor:
    """Return a symmetric filter of odd length: a sinc under Kaiser's window, whose leak is below the 16-bit floor.

    It halves the amplitude at `cutoff` Hz, in the middle of a slope that is `transition` Hz wide.
    """
    # Kaiser's formulas for the length and the shape that reach an attenuation.
    reach = math.ceil((_STOPBAND_DB - 7.95) / (2.285 * 2 * math.pi * transition / SAMPLE_RATE) / 2)
    window = torch.kaiser_window(2 * reach + 1, periodic=False, beta=0.1102 * (_STOPBAND_DB - 8.7), dtype=torch.float64)
    share = 2 * cutoff / SAMPLE_RATE
    return (share * torch.sinc(share * torch.arange(-reach, reach + 1).double()) * window).float()


def filtered(audio: Tensor, response: Tensor) -> Tensor:
    """Return `audio` after a symmetric filter, which then shifts nothing."""
    return convolve(audio, response.to(audio), response.shape[-1] // 2)


def repeated(noise: Tensor, length: int) -> Tensor:
    """Cut to `length`, after joining it to itself with crossfades as often as that needs."""
    fade = min(_CROSSFADE, len(noise) // 2)
    if fade < 2:
        return noise.repeat(length)[:length]
    rising = torch.from_numpy(np.hanning(2 * fade - 1)[:fade]).float()
    joint = noise[-fade:] * rising.flip(0) + noise[:fade] * rising
    repeats = max(0, math.ceil((length - len(noise)) / (len(noise) - fade)))
    return torch.cat([noise[:fade], *[noise[fade:-fade], joint] * repeats, noise[fade:]])[:length]


def as_16_bit(audio: Tensor) -> Tensor:
    """Return the samples that `encode_wav` would keep."""
    return (audio * _FULL_SCALE).round().clamp(-_FULL_SCALE, _FULL_SCALE - 1) / _FULL_SCALE


def straight_through(values: Tensor, original: Tensor) -> Tensor:
    """Return `values`, with the gradient of `original`."""
    return values.detach() + (original - original.detach())


def encode_wav(audio: Tensor) -> bytes:
    """Return a mono clip as a 16-bit WAV file."""
    # libsndfile would round down, which turns the faintest change into a whole step.
    steps = as_16_bit(audio.detach().cpu()) * _FULL_SCALE
    buffer = io.BytesIO()
    soundfile.write(buffer, steps.to(torch.int16).numpy(), SAMPLE_RATE, format="WAV", subtype="PCM_16")
    return buffer.getvalue()


def decode_wav(data: bytes) -> Tensor:
    """Return the samples that `encode_wav` stored."""
    return torch.from_numpy(soundfile.read(io.BytesIO(data), dtype="float32")[0])
