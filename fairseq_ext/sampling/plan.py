"""The epoch plan: any batch of an epoch, computed from its place in the epoch's order."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairseq_ext.sampling.arrays import Array, ranges
from fairseq_ext.sampling.layout import Budget, Layout
from fairseq_ext.sampling.length_classes import LONGEST
from fairseq_ext.sampling.length_groups import LengthGroupLayout
from fairseq_ext.sampling.permutation import permute
from fairseq_ext.sampling.sequence import RowSequence, Stretches

CHUNK = 1 << 16


@dataclass(frozen=True)
class Selection:
    """The rows of some batches, end to end."""

    corpus: Array  # of each row
    slots: Array  # of each row, in its corpus's length index
    sizes: Array  # of each batch; 0 where a block had room to spare
    length_group_sizes: Array  # a row for each batch, and a column for each of its length groups
    groups: Array  # of each batch
    widths: Array  # of each batch: a bound on its longer side


class EpochPlan:
    """Serves each row of a sequence once. The order is the same for any number of ranks.

    Blocks of neighbouring batches are shuffled as wholes. Without a key they come by length.
    """

    def __init__(
        self,
        sequence: RowSequence,
        budget: Budget,
        block: int,
        order_key: np.uint64 | None,
        length_group_count: int = 1,
    ) -> None:
        self.sequence = sequence
        self.length_group_count = length_group_count
        self.layout = (
            Layout(sequence.levels, budget, block)
            if length_group_count == 1
            else LengthGroupLayout(sequence.levels, budget, block, length_group_count)
        )
        self._order_key = order_key
        self._blocks_by_length = None
        if order_key is None and self.layout.grouped:
            widths = self.layout.widths(np.arange(0, len(self), block))
            self._blocks_by_length = np.argsort(widths, kind="stable")

    def __len__(self) -> int:
        return self.layout.count

    def select(self, places: Array) -> Selection:
        """The batches at these places. A place past the end gives an empty batch."""
        numbers = self._numbers(np.minimum(places, len(self) - 1))
        starts, sizes = self.layout.spans(numbers)
        sizes[places >= len(self)] = 0
        corpus, slots = self.sequence.slots(ranges(starts.ravel(), sizes.ravel()))
        sizes = sizes.reshape(len(places), self.length_group_count)
        return Selection(
            corpus=corpus,
            slots=slots,
            sizes=sizes.sum(axis=1),
            length_group_sizes=sizes,
            groups=self.layout.groups(numbers),
            widths=self.layout.widths(numbers),
        )

    def real_place(self, place: int) -> int:
        """The place of a batch that has rows, and the same group as the one at this place."""
        return min(place, len(self) - 1) // self.layout.block * self.layout.block

    def rest(self, cursor: int) -> RowSequence:
        """The rows of the batches from this place on, to be batched anew."""
        numbers = np.empty(max(len(self) - cursor, 0), dtype=np.int64)
        for start in range(0, len(numbers), CHUNK):
            chunk = numbers[start : start + CHUNK]
            chunk[:] = self._numbers(np.arange(len(chunk)) + cursor + start)
        numbers.sort()
        starts, sizes = self.layout.spans(numbers)
        if self.length_group_count > 1:
            starts = starts[sizes > 0]
            order = np.argsort(starts)
            starts = starts[order]
            sizes = sizes[sizes > 0][order]
        return Stretches(self.sequence, starts, sizes, LONGEST)

    def _numbers(self, places: Array) -> Array:
        block = self.layout.block
        blocks, inside = np.divmod(places, block)
        if self._order_key is not None:
            blocks = permute(blocks, len(self) // block, self._order_key)
        elif self._blocks_by_length is not None:
            blocks = self._blocks_by_length[blocks]
        return blocks * block + inside


def without_long_rows(
    sequence: RowSequence, limits: tuple[int, ...], too_long: Callable[[Array, Array], Array]
) -> tuple[RowSequence, int]:
    """Drop and count the rows over tighter limits. `too_long` is asked by corpus and slot."""
    levels = sequence.levels
    bounds = np.append(0, levels.ends)
    dropped = [np.array([-1])]
    for level in np.flatnonzero(levels.widths > min(limits)):
        for start in range(bounds[level], bounds[level + 1], CHUNK):
            positions = np.arange(start, min(start + CHUNK, bounds[level + 1]))
            dropped.append(positions[too_long(*sequence.slots(positions))])
    gaps = np.concatenate([*dropped, bounds[-1:]])
    return Stretches(sequence, gaps[:-1] + 1, np.diff(gaps) - 1, max(limits)), len(gaps) - 2
