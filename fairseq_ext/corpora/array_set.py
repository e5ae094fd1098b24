"""Reads from many arrays with one indexing call.

A window of batches touches most corpora, a few rows each. A call for each corpus would be Python
for each row, so all arrays of one type are read through one view of the memory between them.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fairseq_ext.corpora.read_ahead import ReadAhead
from fairseq_ext.sampling.arrays import Array


class ArraySet:
    """Contiguous integer arrays. Callers keep each index inside its own array."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = list(arrays)  # keeps the memory alive
        self.sizes = np.array([len(array) for array in arrays], dtype=np.int64)
        self.addresses = np.array([array.ctypes.data for array in arrays], dtype=np.int64)
        self.item_sizes = np.array([array.itemsize for array in arrays], dtype=np.int64)
        self._types = list({array.dtype: None for array in arrays})
        self._type_numbers = np.array([self._types.index(array.dtype) for array in arrays])
        self._origin = int(self.addresses.min()) // 8 * 8
        self._span = int((self.addresses + self.sizes * self.item_sizes).max()) - self._origin
        self._offsets = self.addresses - self._origin
        self._read_ahead = ReadAhead(self._arrays, self._view(np.dtype(np.uint8), 1))

    def __reduce__(self) -> tuple[Any, ...]:
        return ArraySet, (self._arrays,)

    def take(self, which: Array, indexes: Array) -> Array:
        """`arrays[w][i]` for each pair, as int64. The arrays need not be aligned."""
        offsets: Array = self._offsets[which] + indexes * self.item_sizes[which]
        self._read_ahead.prepare(offsets)
        if len(self._types) == 1:
            return self._view(self._types[0], 1)[offsets].astype(np.int64, copy=False)
        values = np.empty(len(offsets), dtype=np.int64)
        for number, dtype in enumerate(self._types):
            chosen = self._type_numbers[which] == number
            values[chosen] = self._view(dtype, 1)[offsets[chosen]]
        return values

    def prepare(self, which: Array, starts: Array, lengths: Array) -> None:
        """These stretches are about to be read through `as_one`."""
        item_sizes = self.item_sizes[which]
        firsts = self._offsets[which] + starts * item_sizes
        self._read_ahead.prepare(firsts, firsts + lengths * item_sizes)

    def as_one(self) -> tuple[Array, Array] | None:
        """One array that holds them all, and where each starts in it, if they have one type."""
        dtype = self._types[0]
        if len(self._types) > 1 or (self._offsets % dtype.itemsize).any():
            return None
        return self._view(dtype, dtype.itemsize), self._offsets // dtype.itemsize

    def _view(self, dtype: np.dtype[Any], stride: int) -> Array:
        interface = {
            "data": (self._origin, True),
            "shape": (max(self._span - dtype.itemsize + stride, 0) // stride,),
            "strides": (stride,),
            "typestr": dtype.str,
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self._arrays))
