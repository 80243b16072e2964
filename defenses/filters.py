"""Transformations that drop the fine detail in which a perturbation might lie."""

from dataclasses import dataclass

from torch import Tensor

from mishear.core.audio import convolve, resample, straight_through
from mishear.core.errors import InputError, check_number
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.transform import Transform

_TAPS = 129  # odd, so that the output is not shifted; the filter then falls off over about 400 Hz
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
    setting: float = 4000

    def __post_init__(self) -> None:
        check_number("lowpass's cutoff in Hz", self.setting, at_least=200, below=SAMPLE_RATE // 2)

    def apply(self, clip: Tensor) -> Tensor:
        from scipy.signal import firwin

        return convolve(clip, clip.new_tensor(firwin(_TAPS, self.setting, fs=SAMPLE_RATE)), _TAPS // 2)
