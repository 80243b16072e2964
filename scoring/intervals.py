"""95% intervals: of a pooled figure by resampling utterances, of a share of events, and of a median."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv

_RESAMPLES = 2000  # leaves 50 beyond each end of the interval
_AT_ONCE = 100  # resamples, which bounds the memory that a large corpus needs


class Estimate(NamedTuple):
    """A figure with its 95% interval. A single utterance gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def _ratio(sums: Sequence[float]) -> float:
    return sums[0] / max(sums[1], 1)


def bootstrap(counts: Iterable[Sequence[float]], figure: Callable[[list[float]], float] = _ratio) -> Estimate:
    """Compute a `figure` from the sums of each utterance's `counts`, and its interval by resampling the utterances.

    By default the counts are (errors, words) and the figure is their ratio. For the paired difference of two models,
    give each utterance's difference in errors.
    """
    utterances = sorted(map(tuple, counts))  # so that the order in which batches finished does not matter
    value = figure([sum(column) for column in zip(*utterances, strict=True)])
    if len(utterances) < 2:
        return Estimate(value)
    rows, rng = np.array(utterances), np.random.default_rng(0)
    draws = (rng.integers(len(rows), size=(_AT_ONCE, len(rows))) for _ in range(_RESAMPLES // _AT_ONCE))
    sums = np.concatenate([np.stack([column[drawn].sum(axis=1) for column in rows.T], 1) for drawn in draws]).tolist()
    return Estimate(value, *np.quantile(list(map(figure, sums)), [0.025, 0.975]).tolist())


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Return Clopper and Pearson's interval of `count / total`. A bootstrap has none for a count of 0 or of all."""
    low = betaincinv(count, total - count + 1, 0.025) if count else 0.0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return float(low), float(high)


def median_estimate(values: Iterable[float]) -> Estimate:
    """Return the median, and two of the values as its interval, which assumes no distribution and allows infinities.

    Of two middle values the median is the higher. Fewer than six values give no interval.
    """
    ordered = sorted(values)
    count = len(ordered)
    outside = int((bdtr(np.arange(count), count, 0.5) <= 0.025).sum())  # the rank of the lower end
    return Estimate(ordered[count // 2], *((ordered[outside - 1], ordered[-outside]) if outside else ()))
