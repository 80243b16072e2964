"""Transformations that drop a part of the band, or the fine detail in which a perturbation might lie."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from mishear.core.audio import filtered, low_pass_response, resample, straight_through
from mishear.core.errors import InputError, check_number
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.transform import Transform

_SLOPE = 400  # Hz, as in SoX's sinc effect
_SHORT_TAPS = 129  # odd, so that the output is not shifted; the slope is then as wide
_RATE_STEP = 25  # a rate that shares no factor with ours would need a filter of gigabytes


@dataclass(frozen=True)
class Quantize(Transform):
    """Rounds each sample to `setting` bits."""

    name = "quantize"
    setting: float = 8

    def __post_init__(self) -> None:
        check_number("quantize's bits", self.setting, at_least=2, at_most=16)

    def apply(self, clip: Tensor) -> Tensor:
        levels = 2 ** (self.setting - 1)
        return straight_through((clip * levels).round() / levels, clip)


@dataclass(frozen=True)
class Downsample(Transform):
    """Resamples to `setting` Hz and back again."""

    name = "downsample"
    family, wording, axis = "resampling", "{:g} Hz", "sample rate (Hz)"
    ladder = (12000, 8000, 4000, 2000)
    setting: float = 8000

    def __post_init__(self) -> None:
        check_number("downsample's rate in Hz", self.setting, at_least=1000, below=SAMPLE_RATE)
        if self.setting % _RATE_STEP:
            raise InputError(f"downsample's rate must be a multiple of {_RATE_STEP} Hz, not {self.setting:g}")

    def apply(self, clip: Tensor) -> Tensor:
        rate = round(self.setting)
        return resample(resample(clip, SAMPLE_RATE, rate), rate, SAMPLE_RATE)[: len(clip)]


@dataclass(frozen=True)
class LowPass(Transform):
    """Removes the frequencies above `setting` Hz."""

    name = "lowpass"
    family, wording, axis = "low-pass", "{:g} Hz", "cutoff (Hz)"
    ladder: ClassVar[tuple[float, ...]] = (4000, 2000, 1000, 500)
    setting: float = 4000

    def __post_init__(self) -> None:
        check_number(f"{self.name}'s cutoff in Hz", self.setting, at_least=200, below=SAMPLE_RATE // 2)

    def apply(self, clip: Tensor) -> Tensor:
        return filtered(clip, low_pass_response(self.setting, _SLOPE))


@dataclass(frozen=True)
class ShortLowPass(LowPass):
    """The low-pass filter of a defence, short enough for live audio. It turns the rest down by 53 dB or more."""

    def apply(self, clip: Tensor) -> Tensor:
        from scipy.signal import firwin

        return filtered(clip, clip.new_tensor(firwin(_SHORT_TAPS, self.setting, fs=SAMPLE_RATE)))


@dataclass(frozen=True)
class HighPass(LowPass):
    """Removes the frequencies below `setting` Hz."""

    name = "highpass"
    family = "high-pass"
    ladder = (300, 1000, 2000, 3000)
    setting: float = 300

    def apply(self, clip: Tensor) -> Tensor:
        return clip - super().apply(clip)
