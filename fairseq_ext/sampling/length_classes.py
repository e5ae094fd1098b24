"""Length classes: rows of one class are so alike in length that any of them batch well.

A class is a 16-bit number, with one byte for the bucket of each side's length. A row with one
side has 0 in the other byte.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fairseq_ext.sampling.arrays import Array

# The longest length of each bucket. Exact up to 64, then at most 3% apart up to 512. Powers of
# two are edges, because budgets and block sizes tend to be.
EDGES = np.concatenate(
    [np.arange(65)]
    + [
        2**power + 2**power // steps * np.arange(1, steps + 1)
        for power, steps in enumerate([32] * 3 + [16] * 4 + [4] * 5 + [1] * 6, start=6)
    ]
)
LONGEST = int(EDGES[-1])
TOO_LONG = 255
CLASS_COUNT = 2**16

Limits = tuple[int, ...]


def classify(sides: Sequence[Array], limits: Limits) -> Array:
    """Each row's class, from the lengths of its one or two sides."""
    classes = _buckets(sides[0], limits[0]).astype(np.uint16)
    classes <<= 8
    if len(sides) > 1:
        classes |= _buckets(sides[1], limits[1])
    return classes


def _buckets(lengths: Array, limit: int) -> Array:
    # The table is only as long as it has to be, because a limit can be in the millions.
    reach = 1 << int(lengths.max(initial=0)).bit_length()
    return _bucket_table(min(limit, reach, LONGEST)).take(lengths, mode="clip")


@lru_cache(maxsize=16)
def _bucket_table(limit: int) -> Array:
    spans = np.diff(np.minimum(EDGES, limit), prepend=-1)
    return np.append(np.repeat(np.arange(len(EDGES), dtype=np.uint8), spans), np.uint8(TOO_LONG))


def side_buckets(classes: Array) -> tuple[Array, Array]:
    return classes >> 8, classes & 255


def longer_bucket(classes: Array) -> Array:
    return np.maximum(*side_buckets(classes))


def typical_tokens(classes: Array) -> Array:
    """The tokens in a row of each class: exact up to 64 a side, then the bucket's middle."""
    middles = (EDGES + np.append(0, EDGES[:-1] + 1)) / 2
    first, second = side_buckets(classes)
    return middles[first] + middles[second]


def batching_rank(classes: Array) -> Array:
    """Sorts classes by their longer side, and so that neighbours differ little on both sides."""
    return _rank_table()[classes]


@lru_cache(maxsize=1)
def _rank_table() -> Array:
    first, second = side_buckets(np.arange(CLASS_COUNT, dtype=np.int32))
    longer = np.maximum(first, second)
    # Walk the square's shells back and forth, so that each starts where the last one ended.
    along = np.where(longer % 2, first - second, second - first)
    return (longer * longer + longer + along).astype(np.uint16)
