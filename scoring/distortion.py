"""How far an attacked clip is from the clean one."""

import math

from torch import Tensor


def snr_db(clean: Tensor, attacked: Tensor) -> float | None:
    """Of two unpadded clips. None where the ratio has no finite value: nothing changed, or there was only silence."""
    signal = float(clean.double().square().sum())
    noise = float((attacked.double() - clean.double()).square().sum())
    return 10 * math.log10(signal / noise) if signal and noise else None
