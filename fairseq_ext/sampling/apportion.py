"""Whole draws from fractional shares."""

import numpy as np

from fairseq_ext.sampling.arrays import Array


def apportion(total: int, shares: Array, credit: Array) -> tuple[Array, Array]:
    """Counts that sum to `total`, and the new credit: what rounding owes each corpus.

    Passing the credit on from epoch to epoch gives even a tiny share its draws in time.
    """
    owed = credit + shares * total
    active = np.flatnonzero(shares)
    counts = np.zeros(len(shares), dtype=np.int64)
    counts[active] = np.floor(owed[active]).clip(0)
    while excess := int(counts.sum()) - total:
        step = 1 if excess < 0 else -1
        able = active[counts[active] + step >= 0]
        surplus: Array = step * (counts - owed)[able]
        most_owed = able[surplus.argsort(kind="stable")]
        counts[most_owed[: abs(excess)]] += step
    return counts, owed - counts
