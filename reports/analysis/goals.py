"""The finding of an attack that was after something other than word errors."""

import math
from statistics import median_high

from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.comparison import Group
from mishear.reports.analysis.measures import WORDS_LOST
from mishear.reports.analysis.phrases import attack_named, model_named, scored_on
from mishear.reports.wording import shortened
from mishear.run_files.rows import Result


def goal_reached(cell: Cell, group: Group) -> str | None:
    """Say how far the attack got with its target, its separator or its search, or return None if it had none."""
    if cell.eps and cell.target_hit_rate is not None:
        return _hits(cell, group)
    if cell.eps and cell.attack == "breaking" and cell.scored:
        return _breaking_point(cell, group)
    if cell.eps and cell.objective == "separation" and cell.si_sdri_db is not None:
        clean = group.clean_twin(cell)
        before = "" if clean is None or clean.si_sdri_db is None else f" from {clean.si_sdri_db:.1f} dB clean"
        change = f"takes the mean SI-SDRi of {model_named(cell)}{before} to {cell.si_sdri_db:.1f} dB"
        return f"on {scored_on(cell.scored, cell, group)}, {attack_named(cell)} {change}"
    return None


def hit_count(cell: Cell, channel: str | None = None) -> int:
    """Return the number of utterances that say the target, after the `channel` if one is given."""
    return round(rate.value * cell.scored) if (rate := cell.estimate("target_hit_rate", channel)) else 0


def _hits(cell: Cell, group: Group) -> str:
    model = f"every output of {model_named(cell)}" if cell.separator else model_named(cell)
    if cell.is_muting:
        deed = f"mutes {model}"
    elif cell.objective == "same-words":
        deed = f"makes {model} say exactly one speaker's words"
    else:
        deed = (
            f'makes {model} say exactly "{shortened(cell.target, 80)}"'
            if cell.target
            else f"makes {model} say its target"
        )
    rate, low, high = (100 * (end or 0) for end in cell.estimate("target_hit_rate") or ())
    asides = [f"{rate:.1f}%, with a 95% interval of {low:.1f} to {high:.1f}"]
    asides += [f"{hit_count(clean):,} with no attack"] if (clean := group.clean_twin(cell)) else []
    asides += [] if cell.snr_db is None else [f"mean SNR {cell.snr_db:.1f} dB"]
    share = f"{hit_count(cell):,} of {scored_on(cell.scored, cell, group)}"
    return f"in {share}, {attack_named(cell)} {deed} ({'; '.join(asides)})"


def _breaking_point(cell: Cell, group: Group) -> str:
    snrs = [_breaking_snr(row) for row in group.run_of(cell).conditions[cell.model][cell.eps] if row.failure is None]
    share = f"{sum(snr > -math.inf for snr in snrs):,} of {scored_on(cell.scored, cell, group)}"
    extremes = {math.inf: "the median one needs no change for that", -math.inf: "the median one holds out"}
    median = extremes.get(snr := median_high(snrs), f"the median SNR that this takes is {snr:.1f} dB")
    return f"in {share}, {model_named(cell)} loses half of the words under {attack_named(cell)}, and {median}"


def _breaking_snr(row: Result) -> float:
    """Infinite if the utterance was broken with no change, and minus infinity if it never was."""
    lost, words = WORDS_LOST.count(row)
    return -math.inf if 2 * lost < words else math.inf if row.snr_db is None else row.snr_db
