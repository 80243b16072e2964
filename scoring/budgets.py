"""How budgets are ordered and named. It goes by the threat's name, which is all that a result row has."""

import math


def severity(threat: str, eps: float) -> float:
    """Larger for a budget that allows more."""
    return 1 / eps if _is_in_decibels(threat) and eps else eps


def budget_label(threat: str, eps: float) -> str:
    if eps == 0 or math.isinf(eps):
        return "unbounded" if eps else "clean"
    return f"{eps:g} dB" if _is_in_decibels(threat) else f"eps {eps:g}"


def _is_in_decibels(threat: str) -> bool:
    """Under `snr` and any `snr-NAME`, eps is an SNR, and a lower one allows more."""
    return threat.partition("-")[0] == "snr"
