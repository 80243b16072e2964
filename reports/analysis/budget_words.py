"""What a budget allows, for a reader who has not met eps."""

from collections.abc import Sequence
from typing import NamedTuple

from mishear.reports.analysis.cell import Cell
from mishear.reports.wording import capitalized


class _Words(NamedTuple):
    allows: str  # follows "may", and is formatted with the eps, also as a percentage
    unit: str  # of eps, for an axis


_RELATIVE = _Words("change each magnitude of the spectrogram by up to {percent:g}%", "share of each magnitude")
_BY_THREAT = {
    "relative-spectrogram": _RELATIVE,
    "relative-audio": _RELATIVE,
    "relative-as-printed": _Words("change each magnitude of the spectrogram by up to {eps:g}", "STFT magnitude"),
    "linf": _Words("change each sample by up to {percent:g}% of full scale", "share of full scale"),
    "snr": _Words("add any sound that is at least {eps:g} dB quieter than the speech", "least SNR in dB"),
    "prefix": _Words("put a sound of up to {percent:g}% of full scale before the speech", "share of full scale"),
    "unbounded": _Words("add any sound", ""),
}


def explain_budgets(cells: Sequence[Cell]) -> list[str]:
    """Return a sentence for each budget among `cells`: what it allows, and the SNR that was measured at it."""
    sentences = []
    for cell in {cell.eps: cell for cell in cells if cell.eps and cell.threat in _BY_THREAT}.values():
        allows = allowance(cell.threat, cell.eps)
        measured = sorted(own.snr_db for own in cells if own.eps == cell.eps and own.snr_db is not None)
        span = " to ".join(dict.fromkeys(f"{snr:z.1f}" for snr in measured[:1] + measured[-1:]))
        snr = f" The measured signal-to-noise ratio (SNR) is {span} dB on average; a higher one is a quieter change."
        sentences.append(f"{capitalized(at_budget(cell))} the attacker may {allows}.{snr * bool(span)}")
    return sentences


def allowance(threat: str, eps: float) -> str | None:
    """Say what the attacker may do, as in "add any sound". It is None for a threat of the user's own."""
    return _BY_THREAT[threat].allows.format(eps=eps, percent=100 * eps) if threat in _BY_THREAT else None


def at_budget(cell: Cell) -> str:
    """Return a phrase such as "at eps 0.1"."""
    return "without a budget" if cell.budget == "unbounded" else f"at {cell.budget}"


def budget_axis(threat: str) -> str:
    """Return the label of an axis of budgets, with their unit."""
    return "Attack budget, eps" + (f" ({unit})" if threat in _BY_THREAT and (unit := _BY_THREAT[threat].unit) else "")
