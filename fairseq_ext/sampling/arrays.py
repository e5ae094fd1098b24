"""Array idioms that the plan and the readers share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def starts_of(sizes: Array) -> Array:
    """Where each piece starts when pieces of these sizes are laid end to end."""
    return np.cumsum(sizes, dtype=np.int64) - sizes


def piece_of(starts: Array | list[int], positions: Array | int) -> Array:
    """Which piece holds each position. An empty piece holds none."""
    return np.asarray(np.searchsorted(starts, positions, side="right") - 1)


def ranges(starts: Array, sizes: Array) -> Array:
    """`range(start, start + size)` for each pair, end to end."""
    values = np.repeat(starts - starts_of(sizes), sizes)
    values += np.arange(len(values))
    return values


def run_starts(values: Array) -> Array:
    """Where each run of equal values starts."""
    changes = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def index_type(largest: int) -> type[np.signedinteger[Any]]:
    return np.int32 if largest < 2**31 else np.int64
