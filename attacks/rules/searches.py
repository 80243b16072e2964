"""Rules that use no gradient."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, StatefulRule, Update, UpdateRule
from mishear.core.signals import choose_rows

_LAST_PATCH_SHARE = 0.05  # of the first patch's area
_LOWEST_TONE = 0.01  # of the highest frequency
_BAND_WIDTH = 0.25  # of a band's own frequency


@dataclass(frozen=True)
class NoiseRule(UpdateRule):
    """Random noise that uses `step_size` of the budget."""

    needs_gradient = False
    step_size: float

    def begin(self, run: Run) -> Update:
        return lambda _: self.step_size * run.threat.steepest_step(run.threat.uniform(run.generators))


class SquareRule(StatefulRule):
    """After Andriushchenko et al. (2020): push a random patch to the budget's edge, and keep it if the gain rose.

    On a spectrogram a patch is a rectangle of one sign. On samples it is a stretch of narrow-band noise.
    `step_size` is the first patch's share of the input.
    """

    needs_gradient = False

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        threat, best = run.threat, run.threat.zero()
        best_gain = best.new_full((len(best),), -torch.inf)
        for step, now in enumerate(iterates):
            best = choose_rows(now.gain > best_gain, now.delta, best)
            best_gain = torch.fmax(now.gain, best_gain)
            share = min(1.0, self.step_size * _LAST_PATCH_SHARE ** (step / run.steps))
            patches = torch.zeros(best.shape)
            for patch, length, generator in zip(patches, threat.lengths.tolist(), run.generators, strict=True):
                (_paint_band if patch.dim() == 1 else _paint_rectangle)(patch[..., :length], share, generator)
            patches = patches.to(best.device)
            yield torch.where(patches != 0, threat.radius * patches.sign(), best)


def _paint_rectangle(canvas: Tensor, share: float, generator: torch.Generator) -> None:
    bins, frames = (_stretch(size, math.sqrt(share), generator) for size in canvas.shape)
    canvas[bins, frames] = 2 * torch.randint(2, (), generator=generator) - 1


def _paint_band(canvas: Tensor, share: float, generator: torch.Generator) -> None:
    stretch = canvas[_stretch(len(canvas), share, generator)]
    spectrum = torch.fft.rfft(torch.randn(len(stretch), generator=generator))
    centre = _LOWEST_TONE ** float(torch.rand((), generator=generator)) * len(spectrum)
    in_band = (torch.arange(len(spectrum)) - centre).abs() <= max(1.0, _BAND_WIDTH * centre)
    stretch.copy_(torch.fft.irfft(spectrum * in_band, len(stretch)))


def _stretch(size: int, share: float, generator: torch.Generator) -> slice:
    """It may overhang either end, or the ends would hardly ever be tried."""
    width = math.ceil(share * size)
    start = int(torch.randint(1 - width, size, (), generator=generator))
    return slice(max(start, 0), start + width)
