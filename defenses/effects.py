"""Changes of level, speed and pitch, and an echo."""

import math
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.audio import resample
from mishear.core.errors import check_number
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.transform import Transform

_MOST_PHASES = 200  # of a resampling filter, whose size is their square. A speed is then off by 0.25% at most
_DIRECT, _ECHOED = 0.8 * 0.9, 0.3 * 0.9  # Speech Robust Bench's gains
_FRAME, _HOP = 512, 128  # of the phase vocoder


@dataclass(frozen=True)
class Gain(Transform):
    """Turns the clip up by `setting` dB, and clips it at full scale."""

    name = "gain"
    family, wording, axis = "gain and clipping", "{:+.3g} dB", "gain (dB)"
    ladder = (10, 20, 30, 40)
    setting: float = 20

    def __post_init__(self) -> None:
        check_number("gain in dB", self.setting, at_least=-80, at_most=80)

    def apply(self, clip: Tensor) -> Tensor:
        return (clip * 10 ** (self.setting / 20)).clamp(-1, 1)


@dataclass(frozen=True)
class Speed(Transform):
    """Plays the clip `setting` times as fast, which changes its length and its pitch."""

    name = "speed"
    keeps_timing = False
    family, wording, axis = "speed", "{:g} times", "speed (times the original)"
    ladder = (0.7, 0.85, 1.15, 1.3)
    setting: float = 1.1

    def __post_init__(self) -> None:
        check_number("speed's factor", self.setting, at_least=0.5, at_most=2)

    def apply(self, clip: Tensor) -> Tensor:
        return _faster(clip, self.setting)


@dataclass(frozen=True)
class Pitch(Transform):
    """Raises the pitch by `setting` semitones at the same length: a phase vocoder undoes a change of speed."""

    name = "pitch"
    keeps_timing = False
    family, wording, axis = "pitch", "{:+g} semitones", "pitch shift (semitones)"
    ladder = (-6, -3, 3, 6)
    setting: float = 3

    def __post_init__(self) -> None:
        check_number("pitch's shift in semitones", self.setting, at_least=-12, at_most=12)

    def apply(self, clip: Tensor) -> Tensor:
        factor = 2 ** (self.setting / 12)
        shifted = _faster(_stretched(clip, factor), factor)
        return functional.pad(shifted, (0, len(clip) - len(shifted)))


@dataclass(frozen=True)
class Echo(Transform):
    """Adds one echo after `setting` milliseconds, by which the clip grows."""

    name = "echo"
    keeps_timing = False
    family, wording, axis = "echo", "{:g} ms", "delay (ms)"
    ladder = (125, 250, 500, 1000)
    setting: float = 250

    def __post_init__(self) -> None:
        check_number("echo's delay in ms", self.setting, at_least=1, at_most=5000)

    def apply(self, clip: Tensor) -> Tensor:
        delay = round(self.setting * SAMPLE_RATE / 1000)
        return _DIRECT * functional.pad(clip, (0, delay)) + _ECHOED * functional.pad(clip, (delay, 0))


def _faster(clip: Tensor, factor: float) -> Tensor:
    return resample(clip, *Fraction(factor).limit_denominator(_MOST_PHASES).as_integer_ratio())


def _stretched(clip: Tensor, factor: float) -> Tensor:
    """Return the clip `factor` times as long. Each bin's phase turns from frame to frame as it did at that place."""
    window = torch.hann_window(_FRAME, device=clip.device)
    padded = functional.pad(clip, (0, max(_FRAME - len(clip), 0)))
    spectrum = torch.stft(padded, _FRAME, _HOP, window=window, return_complex=True)
    places = torch.arange(math.ceil(spectrum.shape[1] * factor), device=clip.device) / factor
    spectrum = functional.pad(spectrum, (0, 2))
    before, after = spectrum[:, places.long()], spectrum[:, places.long() + 1]
    turns = torch.cat([spectrum[:, :1].angle(), (after.angle() - before.angle())[:, :-1]], dim=1)
    frames = torch.polar(torch.lerp(before.abs(), after.abs(), places.frac()), turns.cumsum(dim=1))
    return torch.istft(frames, _FRAME, _HOP, window=window, length=math.ceil(len(clip) * factor))
