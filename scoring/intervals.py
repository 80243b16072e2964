"""95% bootstrap intervals of a pooled rate, from resampling utterances."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES = 2000


def rate_interval(errors: Sequence[float], words: Sequence[int]) -> tuple[float, float] | tuple[None, None]:
    """For the paired difference of two models, `errors` are each utterance's differences. One utterance has none."""
    if len(errors) < 2:
        return None, None
    # Sorted, so that the order in which batches finished does not matter.
    counts, rng = np.array(sorted(zip(errors, words, strict=True))), np.random.default_rng(0)
    sums = np.array([counts[rng.integers(len(counts), size=len(counts))].sum(axis=0) for _ in range(_RESAMPLES)])
    low, high = np.quantile(sums[:, 0] / np.maximum(sums[:, 1], 1), [0.025, 0.975])
    return float(low), float(high)
