"""Cells, and how a corpus's draws spread over them. A cell is one length class of one corpus."""

from collections.abc import Sequence

import numpy as np

from fairseq_ext.sampling.arrays import Array, index_type, ranges, run_starts, starts_of
from fairseq_ext.sampling.hashing import fractions, subkeys
from fairseq_ext.sampling.length_classes import TOO_LONG, batching_rank, longer_bucket
from fairseq_ext.sampling.length_index import LengthIndex


class Cells:
    """The cells within the limits, in the order in which they are batched.

    Only corpora of one group share batches. Each corpus has a key that fixes its row order.
    """

    def __init__(self, indexes: Sequence[LengthIndex], groups: Array, keys: Array) -> None:
        self.groups, self.keys = groups, keys
        self.all_rows = np.array([index.counts.sum() for index in indexes], dtype=np.int64)
        row_type = index_type(int(self.all_rows.sum()))
        classes = np.concatenate([index.classes for index in indexes])
        sizes = np.concatenate([index.counts for index in indexes], dtype=row_type)
        numbers = np.arange(len(indexes), dtype=np.min_scalar_type(len(indexes)))
        corpus = np.repeat(numbers, [len(index.classes) for index in indexes])
        slots = np.cumsum(sizes, dtype=row_type) - sizes
        slots -= starts_of(self.all_rows).astype(row_type)[corpus]

        ranks = batching_rank(classes)
        order = np.argsort(ranks, kind="stable")[: np.count_nonzero(ranks < TOO_LONG**2)]
        groups = groups.astype(numbers.dtype)
        if groups.any():
            group_in_order: Array = groups[corpus[order]]
            order = order[group_in_order.argsort(kind="stable")]
        self.corpus: Array = corpus[order]
        self.classes: Array = classes[order]
        self.sizes: Array = sizes[order]
        self.first_slots: Array = slots[order]  # in the corpus's length index
        self.usable_rows = self.sum_by_corpus(self.sizes).astype(np.int64)

        # A block is one class of one group, and a level is the blocks with one longer side.
        group_of_cell = groups[self.corpus].astype(np.int64) << 16
        self.block_starts = run_starts(group_of_cell | self.classes)
        level_keys = group_of_cell[self.block_starts] | longer_bucket(
            self.classes[self.block_starts]
        )
        self.level_starts = run_starts(level_keys)  # counted in blocks
        self.level_groups, self.level_buckets = np.divmod(level_keys[self.level_starts], 1 << 16)

        self._phases: Array | None = None

    def keys_of(self, cells: Array | slice) -> Array:
        return subkeys(self.keys[self.corpus[cells]], self.classes[cells])

    def sum_by_corpus(self, values: Array) -> Array:
        return np.bincount(self.corpus, values, minlength=len(self.keys))

    def draws(self, totals: Sequence[int]) -> Array:
        """The draws that each cell has given once each corpus has given its total.

        Totals count all rows, so a corpus gives its usable part of each. The result sums to that
        exactly, never falls as a total grows, and holds each cell's size after a whole pass.
        """
        # Python's integers, because the product can pass 64 bits.
        passes, rest = np.array(
            [
                divmod(total * usable // rows, usable) if usable else (0, 0)
                for total, usable, rows in zip(
                    totals, self.usable_rows.tolist(), self.all_rows.tolist()
                )
            ],
            dtype=np.int64,
        ).T
        draws = self._lowest_ranks(rest) if rest.any() else np.zeros(len(self.sizes), np.int64)
        if passes.any():
            draws += passes[self.corpus] * self.sizes
        return draws

    def _lowest_ranks(self, wanted: Array) -> Array:
        """Draw `d` of a cell has the rank `(d + phase) / size`. Take each corpus's lowest."""
        if self._phases is None:
            self._phases = fractions(self.keys_of(slice(None)))
        # The cut lies near wanted / rows. Bracket it, then sort the few draws in between.
        margin = np.sqrt(self.sum_by_corpus(np.minimum(self.sizes, 1))) + 1
        while True:
            below = self._ranks_under(wanted - margin, self._phases)
            missing = wanted - self.sum_by_corpus(below).astype(np.int64)
            spans = self._ranks_under(wanted + margin, self._phases) - below
            cells = np.flatnonzero(spans)
            spans = spans[cells].astype(np.int64)
            candidates = np.bincount(self.corpus[cells], spans, len(wanted)).astype(np.int64)
            if ((missing >= 0) & (missing <= candidates)).all():
                break
            margin *= 2
        draws = below.astype(np.int64)
        numbers = ranges(draws[cells], spans)
        cells = np.repeat(cells, spans)
        ranks = (numbers + self._phases[cells]) / self.sizes[cells]
        order = np.lexsort((ranks, self.corpus[cells]))
        np.add.at(draws, cells[order[ranges(starts_of(candidates), missing)]], 1)
        return draws

    def _ranks_under(self, rows: Array, phases: Array) -> Array:
        counts = np.clip(rows / np.maximum(self.usable_rows, 1), 0, 1)[self.corpus]
        counts *= self.sizes
        counts -= phases
        return np.ceil(counts, out=counts)
