"""Chooses the few widths to which all batches are padded."""

import numpy as np

from fairseq_ext.sampling.arrays import Array


def least_padding_widths(widths: Array, counts: Array, most: int) -> list[int]:
    """At most this many of the widths, the largest among them, that pad these rows least."""
    widths, which = np.unique(widths, return_inverse=True)
    below = np.append(0, np.cumsum(np.bincount(which, counts)))
    # cells[i, j] is what the rows of widths i to j take at width j.
    cells = (below[None, 1:] - below[:-1, None]) * widths
    cells[np.tril_indices(len(widths), -1)] = np.inf
    best, choices = cells[0], []
    for _ in range(min(most, len(widths)) - 1):
        options = np.append(0, best[:-1])[:, None] + cells
        choices.append(options.argmin(axis=0))
        best = options.min(axis=0)
    chosen = [len(widths) - 1]
    for firsts in reversed(choices):
        if firsts[chosen[-1]] == 0:
            break
        chosen.append(firsts[chosen[-1]] - 1)
    return widths[chosen[::-1]].tolist()
