"""Memory for large batches. Fresh pages cost more than the copy into them, so they are reused."""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from fairseq_ext.sampling.arrays import Array

HUGE_PAGE = 2**21
SMALLEST_POOLED = 2**17
_free: deque[mmap.mmap] = deque(maxlen=16)


def reused_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array that holds anything. Its memory is reused only once its last view has died."""
    count = math.prod(shape)
    if count * dtype.itemsize < SMALLEST_POOLED:
        return np.empty(shape, dtype)
    block = _block_of(count * dtype.itemsize)
    array = np.frombuffer(block, dtype, count)
    weakref.finalize(array, _free.append, block).atexit = False
    return array.reshape(shape)


def _block_of(size: int) -> mmap.mmap:
    with suppress(IndexError):
        while True:  # a block that is too small is dropped, so the pool grows to fit
            if len(block := _free.pop()) >= size:
                return block
    block = mmap.mmap(
        -1, (size + size // 8) // HUGE_PAGE * HUGE_PAGE + HUGE_PAGE, flags=mmap.MAP_PRIVATE
    )
    with suppress(AttributeError, OSError):  # huge pages are Linux's, and optional
        block.madvise(mmap.MADV_HUGEPAGE)
    return block
