"""95% bootstrap intervals of a pooled figure, from resampling utterances."""

from collections.abc import Callable, Sequence

import numpy as np

_RESAMPLES = 2000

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
    sums = (rows[rng.integers(len(rows), size=len(rows))].sum(axis=0).tolist() for _ in range(_RESAMPLES))
    low, high = np.quantile(list(map(figure, sums)), [0.025, 0.975])
    return float(low), float(high)
