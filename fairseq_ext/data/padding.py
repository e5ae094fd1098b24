"""The one padding routine: rows of many batches, gathered into their padded places at once."""

from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import torch

from fairseq_ext.sampling.arrays import Array, ranges, starts_of


class Padding:
    """Where the rows of some batches go in one flat buffer. No batch is empty."""

    def __init__(self, lengths: Array, sizes: Array, widths: Array, left: bool) -> None:
        self.lengths, self.sizes, self.widths = lengths, sizes, widths
        self.row_widths = np.repeat(self.widths, sizes)
        self.row_starts = starts_of(self.row_widths)
        self._gaps, self._left = self.row_widths - lengths, left
        self.firsts: Array = self.row_starts + self._gaps if left else self.row_starts

    @cached_property
    def holes(self) -> Array:
        return ranges(self.row_starts if self._left else self.row_starts + self.lengths, self._gaps)

    def scatter(self, values: Array, starts: Array) -> Array:
        """Like `gather`, as int64 with zeros in the holes. It is faster if there are many."""
        sources = ranges(starts, self.lengths)
        tokens = values.take(sources, mode="clip")
        sources += np.repeat(self.firsts - starts, self.lengths)
        cells = np.zeros(self.row_widths.sum(), dtype=np.int64)
        cells[sources] = tokens
        return cells

    def gather(self, values: Array, starts: Array, reserved: Array | None = None) -> Array:
        """Each row from its start in `values`, after its `reserved` cells. Holes hold anything."""
        origins = starts - (self.firsts - self.row_starts)
        if reserved is not None:
            origins -= reserved
        sources = ranges(origins, self.row_widths)
        # Cells outside the rows may lie outside their file, so they copy some real cell.
        real = starts[(self.lengths if reserved is None else self.lengths - reserved).argmax()]
        sources[self.holes] = real
        if reserved is not None:
            sources[ranges(self.firsts, reserved)] = real
        return values.take(sources, axis=0, mode="clip")

    def copy_rows(self, rows: Sequence[Array], cells: Array) -> None:
        """For rows of wide cells, where one copy a row is the fastest way. Holes become zero."""
        for row, first in zip(rows, self.firsts.tolist()):
            place = cells[first : first + len(row)]
            if row.dtype == cells.dtype:
                place[:] = row
            else:  # torch converts half precision many times faster than numpy
                torch.from_numpy(place).copy_(_tensor_to_read(row))
        cells[self.holes] = 0

    def split(self, cells: Array) -> list[torch.Tensor]:
        """One tensor for each batch. They do not overlap."""
        tensors, start = [], 0
        for rows, width in zip(self.sizes.tolist(), self.widths.tolist()):
            batch = cells[start : start + rows * width]
            tensors.append(torch.from_numpy(batch.reshape(rows, width, *cells.shape[1:])))
            start += rows * width
        return tensors


def _tensor_to_read(array: Array) -> torch.Tensor:
    """torch warns of read-only arrays, so it is shown a view that does not say so."""
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)))


def split_rows(values: Array, sizes: Array) -> list[torch.Tensor]:
    """One tensor for each batch, from a value for each row."""
    ends = np.cumsum(sizes).tolist()
    return [torch.from_numpy(values[start:stop]) for start, stop in zip([0, *ends], ends)]


def longest_first(lengths: Array, sizes: Array) -> Array:
    """The order that sorts the rows of each batch by descending length."""
    batch = np.repeat(np.arange(len(sizes)) << 32, sizes)
    return np.argsort(batch - lengths, kind="stable")
