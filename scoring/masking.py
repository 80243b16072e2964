"""The masking threshold of Qin et al. (2019), after Lin and Abdulla (2015). It only models hearing."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.audio import without_offset
from mishear.core.signals import SAMPLE_RATE

WINDOW, HOP = 2048, 512  # in samples, as in the paper
_PEAK_POWER = 10**9.6  # the clip's loudest bin counts as 96 dB
_POWER_FLOOR = 1e-20
_NEAREST_MASKER = 0.5  # in Bark; of two tones that are closer, only the louder masks
_LOWEST_HZ = 20  # the formula for the threshold in quiet diverges below the range of hearing
_FRAMES_AT_ONCE, _FRAMES_AT_ONCE_ON_A_GPU = 16, 512  # bounds the memory of a (frames, tones, bins) tensor


class Masking:
    """The sounds that a listener would not hear beside one unpadded clip.

    `threshold` is the power, (frames, bins), up to which the clip masks a change.
    """

    def __init__(self, clip: Tensor) -> None:
        power = _power(without_offset(clip.detach()))
        self._scale = _PEAK_POWER / power.max().clamp_min(_POWER_FLOOR)
        self.threshold = _threshold(self._scale * power)

    def excess(self, change: Tensor) -> Tensor:
        """Return Qin et al.'s loss: the mean over frames and bins of the change's power above the threshold."""
        return (self._scale * _power(change) - self.threshold).relu().mean()

    def share_above(self, change: Tensor) -> float:
        """Return the share of the change's power that lies above the threshold."""
        return float(self.excess(change) / (self._scale * _power(change)).mean().clamp_min(_POWER_FLOOR))


def _power(clip: Tensor) -> Tensor:
    """(frames, bins). Without the padding, a change at either end of the clip would go unseen."""
    frames = functional.pad(clip.float(), (WINDOW - HOP, WINDOW - 1)).unfold(0, WINDOW, HOP)
    spectrum = torch.fft.rfft(frames * torch.hann_window(WINDOW, device=clip.device))
    return spectrum.real.square() + spectrum.imag.square()


def _threshold(power: Tensor) -> Tensor:
    hertz = torch.fft.rfftfreq(WINDOW, 1 / SAMPLE_RATE, device=power.device)
    # Zwicker's formula for the Bark scale.
    bark = 13 * torch.atan(0.00076 * hertz) + 3.5 * torch.atan((hertz / 7500) ** 2)
    quiet = _threshold_in_quiet(hertz)
    # Every local peak counts as a tone, with the power of its two neighbours.
    below, here, above = power[:, :-2], power[:, 1:-1], power[:, 2:]
    tones = functional.pad((below + here + above) * ((here > below) & (here > above)), (1, 1))
    tones = _loudest_nearby(tones * (tones > quiet), bark.tolist())
    at_once = _FRAMES_AT_ONCE if tones.is_cpu else _FRAMES_AT_ONCE_ON_A_GPU
    return quiet + torch.cat([_spread(some, bark) for some in tones.split(at_once)])


def _threshold_in_quiet(hertz: Tensor) -> Tensor:
    """Terhardt's approximation of the faintest audible tone, lowered by 12 dB."""
    khz = hertz / 1000
    level = 3.64 * khz**-0.8 - 6.5 * torch.exp(-0.6 * (khz - 3.3) ** 2) + 0.001 * khz**4 - 12
    return torch.where(hertz >= _LOWEST_HZ, 10 ** (level / 10), 0.0)


def _loudest_nearby(tones: Tensor, bark: list[float]) -> Tensor:
    kept: list[tuple[int, int, float]] = []
    for (frame, place), power in zip(tones.nonzero().tolist(), tones[tones > 0].tolist(), strict=True):
        if not kept or kept[-1][0] != frame or bark[place] - bark[kept[-1][1]] >= _NEAREST_MASKER:
            kept.append((frame, place, power))
        elif power > kept[-1][2]:
            kept[-1] = frame, place, power
    is_kept = torch.zeros_like(tones, dtype=torch.bool)
    is_kept[[frame for frame, _, _ in kept], [place for _, place, _ in kept]] = True
    return tones * is_kept


def _spread(tones: Tensor, bark: Tensor) -> Tensor:
    """Each tone masks along two slopes on the Bark scale, and the upper one flattens as the tone gets louder."""
    powers, places = tones.topk(int(tones.count_nonzero(dim=1).max()))
    level, own_bark = 10 * powers.clamp_min(_POWER_FLOOR).log10()[..., None], bark[places][..., None]
    distance = bark - own_bark
    slope = torch.where(distance > 0, 0.37 * (level - 40).relu() - 27, 27.0)
    masked = level - 6.025 - 0.275 * own_bark + slope * distance
    return (masked.clamp_min(10 * math.log10(_POWER_FLOOR)) * (math.log(10) / 10)).exp().sum(dim=1)
