"""Asks the kernel for pages before they are read, once they turn out not to be in memory.

Left alone, each random row is a page fault that waits for the disk, one after another.
"""

import mmap
import os
import resource
import threading
from collections.abc import Sequence

import numpy as np

from fairseq_ext.corpora.mapping import will_need
from fairseq_ext.sampling.arrays import Array, run_starts

PROBES = 4
# The kernel reads no more than its read-ahead size for one request.
SWEEP_PIECE = 512 * 1024
# A corpus is several sets of arrays, and they should not push each other out of memory.
LARGEST_SWEEP = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 6
# Up to here, asking for everything is cheaper than asking for a few windows' pages.
LARGEST_SWEEP_IN_PLACE = 2**29


class ReadAhead:
    def __init__(self, arrays: Sequence[Array], memory: Array) -> None:
        """`memory` is the bytes that the arrays lie in."""
        self._arrays, self._memory, self._origin = arrays, memory, memory.ctypes.data
        self._swept = False

    def prepare(self, firsts: Array, lasts: Array | None = None) -> None:
        """The bytes from each first to its last offset are about to be read."""
        if len(firsts) < 4 * PROBES or not self._had_to_wait(firsts[:: len(firsts) // PROBES]):
            return
        if not self._swept:
            self._swept = True
            size = sum(array.nbytes for array in self._arrays)
            if size <= LARGEST_SWEEP_IN_PLACE:
                _sweep(self._arrays)
                return
            if size <= LARGEST_SWEEP:
                threading.Thread(target=_sweep, args=[self._arrays], daemon=True).start()
        order = np.argsort(firsts)
        starts = (firsts[order] + self._origin) // mmap.PAGESIZE
        ends = ((firsts if lasts is None else lasts)[order] + self._origin) // mmap.PAGESIZE
        distinct = run_starts(starts)
        pages = np.maximum.reduceat(ends, distinct) - starts[distinct] + 1
        for page, count in zip(starts[distinct].tolist(), pages.tolist()):
            will_need(page * mmap.PAGESIZE, count * mmap.PAGESIZE)

    def _had_to_wait(self, offsets: Array) -> bool:
        # mincore would be simpler, but it hides the truth about files that one cannot write.
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_majflt
        self._memory.take(offsets, mode="clip")
        return resource.getrusage(resource.RUSAGE_SELF).ru_majflt > faults


def _sweep(arrays: Sequence[Array]) -> None:
    for start, size in {(array.ctypes.data, array.nbytes): None for array in arrays}:
        for piece in range(start - start % mmap.PAGESIZE, start + size, SWEEP_PIECE):
            will_need(piece, min(SWEEP_PIECE, start + size - piece))
