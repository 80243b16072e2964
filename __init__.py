"""Attack speech recognisers, and train them to resist."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mishear.api import CtcModule, InputError, Outcome, Recognizer, Report, Waveforms, attack, evaluate, load

__all__ = ["CtcModule", "InputError", "Outcome", "Recognizer", "Report", "Waveforms", "attack", "evaluate", "load"]


def __getattr__(name: str) -> Any:
    """On first use, so that `mishear --help` need not import torch."""
    if name not in __all__:
        raise AttributeError(f"module 'mishear' has no attribute {name!r}")
    from mishear import api

    return getattr(api, name)
