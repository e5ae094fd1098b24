"""GNMT's batch layout, built for many batches at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from fairseq_ext.corpora.ragged import Spans, spans_of
from fairseq_ext.data.padding import Padding, longest_first
from fairseq_ext.sampling.arrays import Array, starts_of

Batch = tuple[Any, Any]


class PaddedSide(NamedTuple):
    cells: torch.Tensor
    lengths: torch.Tensor
    widths: list[int]  # of each batch

    def batches(self, sizes: list[int], batch_first: bool) -> list[Batch]:
        pieces = self.cells.split([rows * width for rows, width in zip(sizes, self.widths)])
        tokens = [piece.view(*shape) for piece, *shape in zip(pieces, sizes, self.widths)]
        if not batch_first:
            tokens = [each.t() for each in tokens]
        return list(zip(tokens, self.lengths.split(sizes)))


class PaddedBatches(NamedTuple):
    """Batches end to end, because each tensor that leaves a worker, or is pinned, has a cost."""

    sides: list[PaddedSide]
    sizes: list[int]
    places: torch.Tensor  # of each row in its batch, before sorting

    def batches(self, batch_first: bool) -> list[Batch]:
        halves = [side.batches(self.sizes, batch_first) for side in self.sides]
        if len(halves) == 1:
            halves.append([tuple(each.tolist()) for each in self.places.split(self.sizes)])
        return list(zip(*halves))


def padded(sides: Sequence[Spans], sizes: Array, sort: bool) -> PaddedBatches:
    """`sizes` has the rows in each batch."""
    source_lengths, batch_starts = sides[0].lengths, starts_of(sizes)
    order = longest_first(source_lengths, sizes) if sort else np.arange(len(source_lengths))

    def pad(side: Spans) -> PaddedSide:
        lengths = side.lengths[order].astype(np.int64, copy=False)
        widths = np.maximum.reduceat(lengths, batch_starts)
        padding = Padding(lengths, sizes, widths, left=False)
        tokens = torch.from_numpy(padding.scatter(side.values, side.starts[order]))  # PAD is 0
        return PaddedSide(tokens, torch.from_numpy(lengths), widths.tolist())

    places = torch.from_numpy(order - np.repeat(batch_starts, sizes))
    return PaddedBatches([pad(side) for side in sides], sizes.tolist(), places)


def build_collate_fn(
    batch_first: bool = False, parallel: bool = True, sort: bool = False
) -> Callable[[Sequence[Any]], Batch]:
    """Pairs become `((src, lengths), (tgt, lengths))`, and single rows `((src, lengths), places)`.

    With `sort`, the longest source comes first.
    """
    return partial(_collate, batch_first=batch_first, parallel=parallel, sort=sort)


def _collate(items: Sequence[Any], batch_first: bool, parallel: bool, sort: bool) -> Batch:
    sides = zip(*items) if parallel else [items]
    spans = [spans_of([np.asarray(row) for row in rows]) for rows in sides]
    return padded(spans, np.array([len(items)]), sort).batches(batch_first)[0]
