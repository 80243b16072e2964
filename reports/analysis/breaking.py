"""The SNR at which each utterance loses half of its words."""

import math
from collections.abc import Iterable

from mishear.reports.analysis.grouping import grouped
from mishear.run_files.rows import Result
from mishear.scoring.breaking import is_broken


def breaking_snrs(rows: Iterable[Result]) -> list[float]:
    """Return each utterance's highest SNR among the rows of one model that have lost half of its words.

    It is infinite if that took no change, and minus infinity if no row did. An utterance that stood only because an
    attack failed says nothing of the model, and is left out.
    """
    utterances = grouped((row for row in rows if row.word_count), lambda row: row.id)
    found = ((max(map(_snr_if_broken, own)), own) for _, own in sorted(utterances.items()))
    return [snr for snr, own in found if snr > -math.inf or not any(row.failure for row in own)]


def _snr_if_broken(row: Result) -> float:
    if not is_broken(row.references, row.hypotheses, row.rule):
        return -math.inf
    return math.inf if row.snr_db is None else row.snr_db
