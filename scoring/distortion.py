"""How far an attacked clip is from the clean one. A constant offset of the clean one is not signal."""

import math

from torch import Tensor

from mishear.core.audio import without_offset


def snr_db(clean: Tensor, attacked: Tensor) -> float | None:
    """Return the power of an unpadded clip over that of its change, in dB. Higher is quieter.

    It is None where the ratio has no finite value: nothing changed, or there was only silence.
    """
    clean, attacked = clean.cpu().double(), attacked.cpu().double()
    signal, noise = float(without_offset(clean).square().sum()), float((attacked - clean).square().sum())
    return 10 * math.log10(signal / noise) if signal and noise else None


def peak_db(clean: Tensor, attacked: Tensor) -> float | None:
    """Return Carlini and Wagner's distortion: the change's peak over the clip's, in dB. Lower is quieter."""
    signal, noise = float(without_offset(clean).abs().max()), float((attacked - clean).abs().max())
    return 20 * math.log10(noise / signal) if signal and noise else None
