"""The layout of batches that hold several groups of rows, each of another length.

The length-sorted sequence is split into strata of equal cost, and a batch takes one group of
consecutive rows from each stratum. All groups of a batch share one budget, so a row that fits
the whole budget always fits some batch.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from fairseq_ext.sampling.arrays import Array, piece_of, run_starts, starts_of
from fairseq_ext.sampling.layout import Budget
from fairseq_ext.sampling.sequence import Levels

DEFAULT_GROUPS_PER_UPDATE = 8
MIN_DEFAULT_GROUP_TOKENS = 128
MIN_DEFAULT_GROUP_ROWS = 4
MAX_LENGTH_GROUPS = 1024
# A run has at most 1/8 of the remaining batches, so that rounding errors are corrected in time.
REBALANCE_DIVISOR = 8


def choose_length_group_count(budget: Budget, batches_per_update: int) -> int:
    """Return the default number of groups in a batch, which is lower for a small `budget`."""
    group_count = -(-DEFAULT_GROUPS_PER_UPDATE // batches_per_update)
    if budget.max_tokens is not None:
        group_count = min(group_count, budget.max_tokens // MIN_DEFAULT_GROUP_TOKENS)
    if budget.max_rows is not None:
        group_count = min(group_count, budget.max_rows // MIN_DEFAULT_GROUP_ROWS)
    return max(group_count, 1)


class _BatchRun(NamedTuple):
    """Consecutive batches with equal group sizes. Each takes the rows below the previous one's."""

    batch_count: int
    stops: list[int]  # for each stratum, the end position of the first batch's group
    sizes: list[int]  # for each stratum, the rows of a group; may be 0
    width: int  # an upper bound on the length of the longest row


class LengthGroupLayout:
    """Has the interface of `Layout`, except that `spans` returns a column for each group."""

    def __init__(self, levels: Levels, budget: Budget, block: int, group_count: int) -> None:
        self.block = block
        row_counts = np.diff(levels.ends, prepend=0)
        nonempty = np.flatnonzero(row_counts)
        corpus_groups = levels.groups[nonempty]
        runs: list[_BatchRun] = []
        run_groups: list[int] = []
        for first, stop in pairwise([*run_starts(corpus_groups).tolist(), len(nonempty)]):
            indices = nonempty[first:stop]
            start = int(levels.ends[indices[0]] - row_counts[indices[0]])
            bounds = [start, *levels.ends[indices].tolist()]
            costs = _RowCosts(bounds, budget.padded(levels.widths[indices]).tolist(), budget)
            new_runs = list(_generate_runs(costs, group_count, budget.row_multiple))
            # Empty batches complete the last block, so that a block has one corpus group.
            if empty_count := -sum(run.batch_count for run in new_runs) % block:
                zeros = [0] * group_count
                new_runs.append(_BatchRun(empty_count, zeros, zeros, new_runs[-1].width))
            runs += new_runs
            run_groups += [int(corpus_groups[first])] * len(new_runs)

        batch_counts = np.array([run.batch_count for run in runs], dtype=np.int64)
        self._first_batches = starts_of(batch_counts)
        self._stops = np.array([run.stops for run in runs], dtype=np.int64)
        self._sizes = np.array([run.sizes for run in runs], dtype=np.int64)
        self._widths = np.array([run.width for run in runs], dtype=np.int64)
        self._groups = np.array(run_groups, dtype=np.int64)
        self.count = int(batch_counts.sum())
        self.tokens = int(row_counts @ levels.widths)
        self.grouped = len(run_starts(self._groups)) > 1

    def spans(self, batch_indices: Array) -> tuple[Array, Array]:
        """Return the first position and the row count of each group, as (batch, group) arrays."""
        runs = piece_of(self._first_batches, batch_indices)
        sizes = self._sizes[runs]
        batches_taken = batch_indices - self._first_batches[runs] + 1
        return self._stops[runs] - batches_taken[:, None] * sizes, sizes

    def widths(self, batch_indices: Array) -> Array:
        return self._widths[piece_of(self._first_batches, batch_indices)]

    def groups(self, batch_indices: Array) -> Array:
        return self._groups[piece_of(self._first_batches, batch_indices)]


class _RowCosts:
    """The cost of rows in one unit that enforces both `max_tokens` and `max_rows`.

    Level `i` has the rows from `bounds[i]` to `bounds[i + 1]`, each of cost `costs[i]`. The costs
    of a batch sum to at most `capacity`.
    """

    def __init__(self, bounds: list[int], widths: list[int], budget: Budget) -> None:
        self.bounds = bounds
        self.widths = widths
        max_rows = budget.max_rows or budget.max_tokens or bounds[-1]
        max_tokens = budget.max_tokens or max_rows * max(*widths, 1)
        self.capacity = max_tokens * max_rows
        self.costs = [max(width * max_rows, max_tokens) for width in widths]
        level_costs = (
            (stop - start) * cost for (start, stop), cost in zip(pairwise(bounds), self.costs)
        )
        self._cumulative_costs = [0, *accumulate(level_costs)]
        self.total_cost = self._cumulative_costs[-1]

    def find_level(self, position: int) -> int:
        return bisect_right(self.bounds, position) - 1

    def sum_costs_before(self, position: int, level: int) -> int:
        return self._cumulative_costs[level] + (position - self.bounds[level]) * self.costs[level]

    def find_position(self, cumulative_cost: int) -> int:
        """Return the last position whose preceding rows cost at most `cumulative_cost`."""
        level = min(bisect_right(self._cumulative_costs, cumulative_cost), len(self.costs)) - 1
        cost_in_level = cumulative_cost - self._cumulative_costs[level]
        return self.bounds[level] + cost_in_level // self.costs[level]


@dataclass(slots=True)
class _Stratum:
    """The remaining rows from `start` to `stop`. They are taken from `stop`, longest first."""

    start: int
    stop: int
    cost_before_start: int
    level: int = 0  # of the longest remaining row
    remaining_cost: int = 0

    def remove_rows(self, row_count: int, costs: _RowCosts) -> None:
        self.stop -= row_count
        self.remaining_cost = 0
        if self.stop > self.start:
            self.level = costs.find_level(self.stop - 1)
            cost_before_stop = costs.sum_costs_before(self.stop, self.level)
            self.remaining_cost = cost_before_stop - self.cost_before_start


def _split_strata(costs: _RowCosts, stratum_count: int) -> list[_Stratum]:
    """Return strata of nearly equal cost, with the longest rows first."""
    positions = [
        costs.find_position(costs.total_cost * index // stratum_count)
        for index in range(stratum_count + 1)
    ]
    strata = []
    for start, stop in pairwise(positions):
        stratum = _Stratum(start, stop, costs.sum_costs_before(start, costs.find_level(start)))
        stratum.remove_rows(0, costs)
        strata.append(stratum)
    return strata[::-1]


def _generate_runs(costs: _RowCosts, group_count: int, row_multiple: int) -> Iterator[_BatchRun]:
    strata = _split_strata(costs, group_count)
    while remaining_cost := sum(stratum.remaining_cost for stratum in strata):
        sizes = _allocate_rows(strata, costs, remaining_cost)
        if sum(sizes) > row_multiple:
            for _ in range(sum(sizes) % row_multiple):
                sizes[sizes.index(max(sizes))] -= 1
        active = [(stratum, size) for stratum, size in zip(strata, sizes) if size]
        batch_count = max(remaining_cost // costs.capacity // REBALANCE_DIVISOR, 1)
        for stratum, size in active:
            # The run ends when the longest row of a group would be in a shorter level.
            batches_in_level = -(-(stratum.stop - costs.bounds[stratum.level]) // size)
            batch_count = min(batch_count, batches_in_level, (stratum.stop - stratum.start) // size)
        stops = [stratum.stop for stratum in strata]
        yield _BatchRun(batch_count, stops, sizes, costs.widths[active[0][0].level])
        for stratum, size in active:
            stratum.remove_rows(batch_count * size, costs)


def _allocate_rows(strata: list[_Stratum], costs: _RowCosts, remaining_cost: int) -> list[int]:
    """Divide one batch's capacity by the strata's remaining costs, so that they end together."""
    capacity = costs.capacity
    sizes = []
    for stratum in strata:
        size = 0
        if stratum.remaining_cost:
            row_cost = costs.costs[stratum.level]
            allocated_cost = capacity * stratum.remaining_cost // remaining_cost
            nearest_size = max((allocated_cost + row_cost // 2) // row_cost, 1)
            size = min(nearest_size, capacity // row_cost, stratum.stop - stratum.start)
            capacity -= size * row_cost
            remaining_cost -= stratum.remaining_cost
        sizes.append(size)
    return sizes
