"""Attack speech recognisers, and train them to resist."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mishear.core.batch import Batch
    from mishear.core.errors import InputError
    from mishear.core.signals import Waveforms
    from mishear.jobs import Outcome, attack, benchmark, evaluate, train, transfer
    from mishear.models import CtcModule, Pipeline, Recognizer, Separator, load, load_separator
    from mishear.reports.leaderboard.board import Leaderboard
    from mishear.reports.report import Report

__all__ = [
    "Batch",
    "CtcModule",
    "InputError",
    "Leaderboard",
    "Outcome",
    "Pipeline",
    "Recognizer",
    "Report",
    "Separator",
    "Waveforms",
    "attack",
    "benchmark",
    "evaluate",
    "load",
    "load_separator",
    "train",
    "transfer",
]
# The quickest to import come first.
_HOMES = ("core.errors", "core.batch", "models", "reports.report", "reports.leaderboard.board", "jobs")

# PyTorch's idle threads otherwise spin thirty times as long, on cores that other jobs need. It reads this on import.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def __getattr__(name: str) -> Any:
    """Import on first use, so that `mishear --help` need not import torch."""
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"mishear.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'mishear' has no attribute {name!r}")
