"""A corpus's rows in order of their length class. It is the only table with an entry a row."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.sampling.arrays import Array, index_type, ranges, run_starts, starts_of
from fairseq_ext.sampling.length_classes import TOO_LONG, Limits, classify, longer_bucket

# Small enough that a chunk is sorted inside the CPU's cache.
CHUNK_BITS = 16
CHUNK = 1 << CHUNK_BITS

# The lengths of each side of the rows from `start` to `stop`.
LengthReader = Callable[[int, int], Sequence[Array]]


@dataclass(frozen=True)
class LengthIndex:
    order: Array  # row numbers, by class and then by number
    classes: Array  # the classes that occur, ascending
    counts: Array  # the rows in each of them
    fingerprint: int  # changes if any row's class does

    @property
    def fits(self) -> Array:
        """Which of the classes are within the limits."""
        return longer_bucket(self.classes) != TOO_LONG

    def rows_over_limit(self) -> Array:
        over = ~self.fits
        return np.sort(self.order[ranges(starts_of(self.counts)[over], self.counts[over])])


def build_length_index(rows: int, read_lengths: LengthReader, limits: Limits) -> LengthIndex:
    """A counting sort, in chunks, that needs 6 bytes a row."""
    chunks = []
    fingerprint = 0
    for start in range(0, max(rows, 1), CHUNK):
        row_classes = classify(read_lengths(start, min(start + CHUNK, rows)), limits)
        fingerprint = zlib.crc32(row_classes.data, fingerprint)
        chunks.append(_sort_chunk(row_classes))
    if len(chunks) == 1:
        order, classes, counts = chunks[0]
        return LengthIndex(order.astype(np.int32), classes, counts, fingerprint)

    totals = np.zeros(1 << 16, dtype=np.int64)
    for _, classes, counts in chunks:
        totals[classes] += counts
    free_slots = starts_of(totals)
    order = np.empty(rows, dtype=index_type(rows))
    for number, (chunk_order, classes, counts) in enumerate(chunks):
        chunk_rows = chunk_order.astype(order.dtype)
        chunk_rows += number * CHUNK
        order[ranges(free_slots[classes], counts)] = chunk_rows
        free_slots[classes] += counts
    classes = np.flatnonzero(totals).astype(np.uint16)
    return LengthIndex(order, classes, totals[classes], fingerprint)


def _sort_chunk(row_classes: Array) -> tuple[Array, Array, Array]:
    # Sorting class and row packed in one word is several times faster than an argsort.
    packed = row_classes.astype(np.uint32)
    packed <<= CHUNK_BITS
    packed |= np.arange(len(packed), dtype=np.uint32)
    packed.sort()
    order = packed.astype(np.uint16)
    packed >>= CHUNK_BITS
    firsts = run_starts(packed)
    counts = np.diff(firsts, append=len(packed)).astype(np.int32)
    return order, packed[firsts].astype(np.uint16), counts
