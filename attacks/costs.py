"""How noticeable a change is. A targeted attack keeps its success with the lowest cost."""

from collections.abc import Callable

import torch
from torch import Tensor

from mishear.core.signals import Waveforms, row_peaks
from mishear.scoring.masking import Masking

Measure = Callable[[Tensor], Tensor]  # from changes (batch, time) to one value each
Cost = Callable[[Waveforms], Measure]  # for these clean clips


def energy_ratio(clean: Waveforms) -> Measure:
    """Measure a change by its energy over that of the clean clip."""
    energies = clean.samples.square().sum(dim=1).clamp_min(1e-20)
    return lambda changes: changes.square().sum(dim=1) / energies


def peak(clean: Waveforms) -> Measure:
    """Measure a change by its largest sample, where full scale is 1."""
    return row_peaks


def mask_excess(clean: Waveforms) -> Measure:
    """Measure a change by the mean excess of its power over the clean clip's masking threshold."""
    maskings = list(map(Masking, clean.clips()))
    return lambda changes: torch.stack(list(map(Masking.excess, maskings, clean._replace(samples=changes).clips())))
