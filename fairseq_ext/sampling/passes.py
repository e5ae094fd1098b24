"""An epoch's rows as a list, for callers that fairseq's own iterator obliges to make one."""

import numpy as np

from fairseq_ext.sampling.arrays import Array
from fairseq_ext.sampling.hashing import subkeys
from fairseq_ext.sampling.permutation import CHUNK, permute_range


def drawn_rows(before: int, after: int, rows: int, key: np.uint64) -> list[Array]:
    """The draws between two running totals of a corpus taken as one cell, in pieces."""
    if before == after:
        return []
    numbers = np.arange(before // rows, (after - 1) // rows + 1)
    pieces, everything = [], None
    for number, pass_key in zip(numbers.tolist(), subkeys(key, numbers)):
        start, stop = max(before - number * rows, 0), min(after - number * rows, rows)
        if stop - start < rows:
            pieces.append(permute_range(start, stop, rows, pass_key))
        else:  # the order of a whole pass does not matter
            everything = np.arange(rows) if everything is None else everything
            pieces.append(everything)
    return pieces


def shuffled(values: Array, bound: int, key: np.uint64, costs: Array | None = None) -> Array:
    """These int64 values below `bound` in random order, or by `costs[value]` with random ties.

    They are sorted in place, packed under their cost and a hash of their place.
    """
    value_bits = max(bound - 1, 1).bit_length()
    cost_bits = 0 if costs is None else int(costs.max(initial=0)).bit_length()
    if costs is not None and 64 - value_bits - cost_bits < 20:  # too few random bits are left
        values = shuffled(values, bound, key)
        return values[np.argsort(costs[values], kind="stable")]
    packed = values.view(np.uint64)
    for start in range(0, len(values), CHUNK):
        chunk = slice(start, start + CHUNK)
        high = subkeys(key, np.arange(start, start + len(values[chunk])))
        high >>= np.uint64(value_bits + cost_bits)
        high <<= np.uint64(value_bits)
        if costs is not None and cost_bits:
            high |= costs.take(values[chunk]).astype(np.uint64) << np.uint64(64 - cost_bits)
        packed[chunk] |= high
    packed.sort()
    packed &= np.uint64(2**value_bits - 1)
    return values
