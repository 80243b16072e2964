"""How budgets are ordered and named."""

import math
from typing import NamedTuple


class Budget(NamedTuple):
    """How much an attacker may change. An eps of 0 is clean audio under every threat."""

    eps: float
    is_snr: bool = False  # eps is then in dB, and a lower one allows more

    @property
    def severity(self) -> float:
        """A number that is larger for a budget that allows more."""
        return 1 / self.eps if self.is_snr and self.eps else self.eps

    @property
    def label(self) -> str:
        """The budget as tables name it."""
        if self.eps == 0 or math.isinf(self.eps):
            return "unbounded" if self.eps else "clean"
        return f"{self.eps:g} dB" if self.is_snr else f"eps {self.eps:g}"
