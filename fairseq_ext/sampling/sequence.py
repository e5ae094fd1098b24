"""An epoch's rows as one virtual sequence, in order of length. Nothing lists it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fairseq_ext.sampling.arrays import Array, piece_of, starts_of
from fairseq_ext.sampling.cells import Cells
from fairseq_ext.sampling.hashing import subkeys
from fairseq_ext.sampling.length_classes import EDGES, typical_tokens
from fairseq_ext.sampling.permutation import permute


@dataclass(frozen=True)
class Levels:
    """Stretches of a sequence whose rows have one group and one bound on their longer side."""

    groups: Array
    widths: Array
    ends: Array


class RowSequence(Protocol):
    levels: Levels

    def slots(self, positions: Array) -> tuple[Array, Array]:
        """The corpus at each position, and the slot in that corpus's length index."""


class Draws:
    """The draws between two running totals of the cells.

    Draw `d` of a cell of `m` rows is place `d % m` of the cell's shuffle for pass `d // m`. So
    after any epoch, all rows of a corpus have been drawn k or k+1 times. Without a mixing key,
    nothing is shuffled.

    Draws are shuffled within each length class, which minimizes padding. With `shuffle_levels`
    they are shuffled within each level, which separates the copies of an upsampled row.
    """

    def __init__(
        self,
        cells: Cells,
        before: Array,
        after: Array,
        longest: int,
        mixing_key: np.uint64 | None,
        shuffle_levels: bool = False,
    ) -> None:
        self._cells, self._after, self._mixing_key = cells, after, mixing_key
        self._cell_ends = np.cumsum(after - before)
        self._block_bounds = np.append(0, self._cell_ends[_lasts(cells.block_starts, len(after))])
        self.levels = Levels(
            cells.level_groups,
            np.minimum(EDGES[cells.level_buckets], longest),
            self._block_bounds[1:][_lasts(cells.level_starts, len(cells.block_starts))],
        )
        if shuffle_levels:
            self._block_bounds = np.append(0, self.levels.ends)

    def slots(self, positions: Array) -> tuple[Array, Array]:
        cells = self._cells
        if self._mixing_key is not None:
            blocks = piece_of(self._block_bounds, positions)
            starts = self._block_bounds[blocks]
            sizes = self._block_bounds[blocks + 1] - starts
            positions = starts + permute(
                positions - starts, sizes, subkeys(self._mixing_key, blocks)
            )
        cell = np.searchsorted(self._cell_ends, positions, side="right")
        sizes = cells.sizes[cell]
        passes, places = np.divmod(self._after[cell] - (self._cell_ends[cell] - positions), sizes)
        if self._mixing_key is not None:
            places = permute(places, sizes, subkeys(cells.keys_of(cell), passes))
        return cells.corpus[cell], cells.first_slots[cell] + places

    def rows_and_tokens(self) -> tuple[Array, Array]:
        """What each corpus gives."""
        cells, counts = self._cells, np.diff(self._cell_ends, prepend=0)
        tokens = counts * typical_tokens(cells.classes)
        return cells.sum_by_corpus(counts).astype(np.int64), cells.sum_by_corpus(tokens)


class Stretches:
    """The given stretches of another sequence, end to end. They are ascending and disjoint."""

    def __init__(self, whole: RowSequence, starts: Array, sizes: Array, longest: int) -> None:
        self._whole = whole
        # An empty stretch in front gives every position a stretch at or before it.
        self._starts, sizes = np.append(0, starts), np.append(0, sizes)
        self._offsets = starts_of(sizes)
        ends = whole.levels.ends
        last = piece_of(self._starts, ends)
        self.levels = Levels(
            whole.levels.groups,
            np.minimum(whole.levels.widths, longest),
            self._offsets[last] + np.minimum(ends - self._starts[last], sizes[last]),
        )

    def slots(self, positions: Array) -> tuple[Array, Array]:
        stretch = piece_of(self._offsets, positions)
        return self._whole.slots(positions - self._offsets[stretch] + self._starts[stretch])


def _lasts(starts: Array, total: int) -> Array:
    return np.append(starts, total)[1:] - 1
