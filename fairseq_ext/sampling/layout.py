"""Where a sequence is cut into batches. The cuts follow from its levels alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array, piece_of, run_starts, starts_of
from fairseq_ext.sampling.length_classes import LONGEST
from fairseq_ext.sampling.sequence import Levels

UNBOUNDED = 2**62


@dataclass(frozen=True)
class Budget:
    """What one batch may hold. Tokens are its rows times its longer side, padding included."""

    max_tokens: int | None = None
    max_rows: int | None = None
    row_multiple: int = 1
    length_multiple: int = 1
    # If there are any, each batch fits one: its rows, or None for as many as fit, and its width.
    shapes: tuple[tuple[int | None, int], ...] = ()

    def with_shapes(self, shapes: Iterable[tuple[int | None, int]] | None) -> "Budget":
        """Keeps the shapes whose width the budget allows, and of each width the tallest."""
        if shapes is None:
            return self
        fitting: dict[int, int | None] = {}
        for rows, width in sorted(shapes, key=lambda shape: (shape[1], shape[0] or UNBOUNDED)):
            if width < 1 or (rows is not None and rows < 1):
                raise InputError(f"the batch shape {(rows, width)} is empty")
            if not (rows or self.max_tokens or self.max_rows):
                raise InputError(
                    f"the batch shape {(rows, width)} needs --max-tokens or --batch-size"
                )
            if width <= self.longest:
                fitting[int(width + -width % self.length_multiple)] = rows and int(rows)
        if not fitting:
            raise InputError(f"no batch shape fits --max-tokens {self.max_tokens}")
        return replace(self, shapes=tuple((rows, width) for width, rows in fitting.items()))

    @property
    def longest(self) -> int:
        """The longest row that fits."""
        if self.shapes:
            return self.shapes[-1][1]
        tokens = self.max_tokens
        return LONGEST if tokens is None else min(LONGEST, tokens - tokens % self.length_multiple)

    def padded(self, widths: Array) -> Array:
        if self.shapes:
            return np.array([width for _, width in self.shapes])[self._shape_of(widths)]
        return widths + -widths % self.length_multiple

    def rows(self, widths: Array) -> Array:
        """The rows in a full batch of each width."""
        rows = (self.max_tokens or UNBOUNDED) // np.maximum(self.padded(widths), 1)
        rows = np.minimum(rows, self.max_rows or UNBOUNDED)
        if self.shapes:
            tallest = np.array([rows or UNBOUNDED for rows, _ in self.shapes])
            rows = np.minimum(rows, tallest[self._shape_of(widths)])
        return np.where(rows < self.row_multiple, rows, rows - rows % self.row_multiple)

    def _shape_of(self, widths: Array) -> Array:
        return np.searchsorted([width for _, width in self.shapes[:-1]], widths)


class Layout:
    """Batches that keep the budget and hold one group each, as runs of equal batches.

    Empty batches fill up each group's last block, so that a block has one group too.
    """

    def __init__(self, levels: Levels, budget: Budget, block: int) -> None:
        self.block = block
        runs = np.array(list(_runs(levels, budget, block)), dtype=np.int64).reshape(-1, 4)
        self._counts, self._sizes, self._widths, self._groups = runs[runs[:, 0] > 0].T
        self._first_numbers = starts_of(self._counts)
        self._first_positions = starts_of(self._counts * self._sizes)
        self.count = int(self._counts.sum())
        self.tokens = int((self._counts * self._sizes * self._widths).sum())
        self.grouped = len(run_starts(self._groups)) > 1

    def spans(self, numbers: Array) -> tuple[Array, Array]:
        """Each batch's first position and rows."""
        run = self._run_of(numbers)
        sizes = self._sizes[run]
        return self._first_positions[run] + (numbers - self._first_numbers[run]) * sizes, sizes

    def widths(self, numbers: Array) -> Array:
        return self._widths[self._run_of(numbers)]

    def groups(self, numbers: Array) -> Array:
        return self._groups[self._run_of(numbers)]

    def _run_of(self, numbers: Array) -> Array:
        return piece_of(self._first_numbers, numbers)


def _runs(levels: Levels, budget: Budget, block: int) -> Iterator[tuple[int, int, int, int]]:
    """Runs of (batches, rows in each, width, group)."""
    counts = np.diff(levels.ends, prepend=0)
    filled = np.flatnonzero(counts)
    groups, widths = levels.groups[filled], levels.widths[filled]
    steps = list(zip(counts[filled].tolist(), budget.rows(widths).tolist(), widths.tolist()))
    # A batch of a fixed shape is filled up later, so it needs no splitting to keep the multiple.
    multiple = 1 if budget.shapes else budget.row_multiple
    bounds = [*run_starts(groups).tolist(), len(steps)]
    for first, stop in pairwise(bounds):
        group, batches = int(groups[first]), 0
        for count, rows, width in _cut_group(steps[first:stop], multiple):
            batches += count
            yield count, rows, width, group
        yield -batches % block, 0, width, group


def _cut_group(steps: list[tuple[int, int, int]], multiple: int) -> Iterator[tuple[int, int, int]]:
    """A level's last rows wait for the next level's, unless they alone would fill its batch."""
    waiting = waiting_width = 0
    for count, capacity, width in [*steps, (0, 1, 0)]:
        while waiting >= capacity:
            rows = waiting - waiting % multiple or waiting
            waiting -= rows
            yield 1, rows, waiting_width
        batches, waiting = divmod(waiting + count, capacity)
        waiting_width = width
        if batches:
            yield batches, capacity, width
