"""How budgets are ordered and named. Under the threat `snr`, a lower eps allows more."""

import math

SNR_THREAT = "snr"


def severity(threat: str, eps: float) -> float:
    """Larger for a budget that allows more."""
    return 1 / eps if threat == SNR_THREAT and eps else eps


def budget_label(threat: str, eps: float) -> str:
    if eps == 0 or math.isinf(eps):
        return "unbounded" if eps else "clean"
    return f"{eps:g} dB" if threat == SNR_THREAT else f"eps {eps:g}"
