"""The finding of an attack that was after something other than word errors."""

import math

from mishear.reports.analysis.breaking import breaking_snrs
from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.comparison import Group
from mishear.reports.analysis.phrases import attack_named, model_named, scored_on
from mishear.reports.wording import shortened
from mishear.scoring.intervals import median_estimate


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


def _breaking_point(cell: Cell, group: Group) -> str | None:
    if not (snrs := breaking_snrs(group.run_of(cell).conditions[cell.model][cell.eps])):
        return None
    share = f"{sum(snr > -math.inf for snr in snrs):,} of {scored_on(len(snrs), cell, group)}"
    extremes = {math.inf: "the median one needs no change for that", -math.inf: "the median one holds out"}
    snr, low, high = median_estimate(snrs)
    interval = f" (95% interval {low:.1f} to {high:.1f})" if low and high and math.isfinite(high - low) else ""
    median = extremes.get(snr, f"the median SNR that this takes is {snr:.1f} dB{interval}")
    return f"in {share}, {model_named(cell)} loses half of the words under {attack_named(cell)}, and {median}"
