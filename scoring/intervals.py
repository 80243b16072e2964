"""95% intervals: of a pooled figure by resampling utterances, and of a share of events."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import betaincinv

_RESAMPLES, _AT_ONCE = 2000, 100

Interval = tuple[float, float] | tuple[None, None]


def rate_interval(errors: Sequence[float], words: Sequence[int]) -> Interval:
    """For the paired difference of two models, `errors` are each utterance's differences."""
    return pooled_interval(list(zip(errors, words, strict=True)), lambda sums: sums[0] / max(sums[1], 1))


def pooled_interval(counts: Sequence[Sequence[float]], figure: Callable[[list[float]], float]) -> Interval:
    """Of a `figure` that is computed from the sums of each utterance's `counts`. One utterance has none."""
    if len(counts) < 2:
        return None, None
    # Sorted, so that the order in which batches finished does not matter.
    rows, rng = np.array(sorted(map(tuple, counts))), np.random.default_rng(0)
    draws = (rng.integers(len(rows), size=(_AT_ONCE, len(rows))) for _ in range(_RESAMPLES // _AT_ONCE))
    sums = np.concatenate([np.stack([column[drawn].sum(axis=1) for column in rows.T], 1) for drawn in draws]).tolist()
    low, high = np.quantile(list(map(figure, sums)), [0.025, 0.975])
    return float(low), float(high)


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Return Clopper and Pearson's interval of `count / total`. A bootstrap has none for a count of 0 or of all."""
    low = betaincinv(count, total - count + 1, 0.025) if count else 0.0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return float(low), float(high)
