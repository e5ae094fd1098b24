"""`FairseqDataset`'s batching for fairseq's own iterator, from arrays of lengths."""

import math
from collections.abc import Sequence
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
from fairseq.data import FairseqDataset, data_utils

from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array, run_starts
from fairseq_ext.sampling.layout import Budget
from fairseq_ext.sampling.length_classes import LONGEST, Limits


class LengthBatching(FairseqDataset):
    sides = 1
    shuffle = True

    def lengths(self, ids: Array) -> Sequence[Array]:
        """The length of each side of these rows."""
        raise NotImplementedError

    def describe(self, row_id: int) -> str:
        """Where the row is, for an error."""
        raise NotImplementedError

    def limits(self, max_sizes: Any, longest: int = LONGEST) -> Limits:
        return as_limits(max_sizes, self.sides, longest)

    def too_long(self, ids: Array, limits: Limits) -> Array:
        return np.any([side > limit for side, limit in zip(self.lengths(ids), limits)], axis=0)

    @property
    def sizes(self) -> Array:
        sides = self.lengths(np.arange(len(self)))
        return sides[0] if len(sides) == 1 else np.stack(sides, axis=1)

    def size(self, index: int) -> Any:
        sides = [int(side[0]) for side in self.lengths(self._checked([index]))]
        return sides[0] if len(sides) == 1 else tuple(sides)

    def num_tokens(self, index: int) -> int:
        return int(self.num_tokens_vec([index])[0])

    def num_tokens_vec(self, indices: Any) -> Array:
        return reduce(np.maximum, self.lengths(self._checked(indices)))

    def ordered_indices(self) -> Array:
        """By length. Ties follow numpy's global seed, which fairseq sets around this call."""
        ids = np.random.permutation(len(self)) if self.shuffle else np.arange(len(self))
        sides = self.lengths(ids)
        return ids[np.lexsort([*sides[::-1], reduce(np.maximum, sides)])]

    def filter_indices_by_size(self, indices: Any, max_sizes: Any) -> tuple[Array, list[int]]:
        ids = self._checked(indices)
        over = self.too_long(ids, self.limits(max_sizes, 2**62))
        return (ids[~over], ids[over].tolist()) if over.any() else (ids, [])

    def batch_by_size(
        self,
        indices: Any,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[Array]:
        """Every limit holds, also under the shapes that `get_batch_shapes` gives."""
        ids = self._checked(indices)
        if not len(ids):
            return []
        budget = Budget(max_tokens, max_sentences, required_batch_size_multiple)
        budget = budget.with_shapes(self.get_batch_shapes())
        costs = self.num_tokens_vec(ids).astype(np.int64, copy=False)
        if costs.max() > budget.longest:
            raise InputError(
                f"{self.describe(ids[costs.argmax()])}: its {costs.max():,} tokens are over the "
                f"{budget.longest:,} that a batch can hold; filter the rows by size first"
            )
        if not budget.shapes:
            return data_utils.batch_by_size(
                ids, None, costs, max_tokens, max_sentences, required_batch_size_multiple
            )
        widths = budget.padded(costs)
        order = np.argsort(widths, kind="stable")
        firsts = run_starts(widths[order])
        return [
            alike[start : start + rows]
            for alike, rows in zip(
                np.split(ids[order], firsts[1:]), budget.rows(widths[order[firsts]])
            )
            for start in range(0, len(alike), rows)
        ]

    def prefetch(self, indices: Any) -> None:
        """Files are mapped, so there is nothing to load."""

    def attr(self, attr: str, index: int) -> Any:
        value = getattr(self, attr, None)
        per_row = isinstance(value, np.ndarray) and value.shape[:1] == (len(self),)
        return value[index] if value is not None and per_row else value

    def _checked(self, indices: Any) -> Array:
        ids = np.asarray(indices, dtype=np.int64)
        # As unsigned numbers, negative indices are large ones.
        if len(ids) and ids.view(np.uint64).max() >= len(self):
            raise IndexError(f"an index is outside this dataset's {len(self):,} rows")
        return ids


def as_limits(max_sizes: Any, sides: int, longest: int) -> Limits:
    """One whole number for each side, from any form in which fairseq passes size limits."""
    if isinstance(max_sizes, dict):  # one entry for each model of a multilingual model
        each = [as_limits(value, sides, longest) for value in max_sizes.values()]
        return tuple(map(min, zip(*each, [longest] * sides)))
    if max_sizes is None or isinstance(max_sizes, Real):
        max_sizes = [max_sizes] * sides
    limits = [*max_sizes, *[None] * sides][:sides]
    if not all(limit is None or isinstance(limit, Real) for limit in limits):
        raise InputError(f"size limits must be numbers or None, got {max_sizes!r}")
    return tuple(int(min(math.inf if limit is None else limit, longest)) for limit in limits)
