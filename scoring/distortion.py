"""How far an attacked clip is from the clean one."""

import math

from torch import Tensor


def snr_db(clean: Tensor, attacked: Tensor) -> float | None:
    """Of two unpadded clips. None where the ratio has no finite value: nothing changed, or there was only silence."""
    clean, attacked = clean.cpu().double(), attacked.cpu().double()
    signal, noise = float(clean.square().sum()), float((attacked - clean).square().sum())
    return 10 * math.log10(signal / noise) if signal and noise else None


def peak_db(clean: Tensor, attacked: Tensor) -> float | None:
    """Carlini and Wagner's distortion: the change's peak over the clip's. Lower is quieter."""
    signal, noise = float(clean.abs().max()), float((attacked - clean).abs().max())
    return 20 * math.log10(noise / signal) if signal and noise else None
