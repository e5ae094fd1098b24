"""Word alignments in fairseq's batch layout."""

import numpy as np
import torch

from fairseq_ext.corpora.ragged import Spans
from fairseq_ext.data.base import Batch
from fairseq_ext.data.padding import Padding
from fairseq_ext.sampling.arrays import Array, starts_of


def add_alignments(
    batches: list[Batch],
    links: Spans,
    reversed_rows: Array,
    sides: list[Padding],
    shifts: list[Array],
    pad: int,
) -> None:
    """Each link is (source column, target cell in the batch), shifted past the prepended tokens.

    As in fairseq, a row with a link outside its sentences gives none.
    """
    source, target = sides
    counts = links.lengths // 2
    links.touch()
    places = np.repeat(links.starts - 2 * starts_of(counts), counts)
    places += np.arange(0, 2 * len(places), 2)
    columns, cells = (links.values[side:].take(places, mode="clip") for side in (0, 1))
    if reversed_rows.any():
        swap = np.repeat(reversed_rows, counts)
        columns, cells = np.where(swap, cells, columns), np.where(swap, columns, cells)

    outside = columns >= np.repeat(source.lengths - shifts[0] - 1, counts)
    outside |= cells >= np.repeat(target.lengths - shifts[1] - 1, counts)
    if outside.any():
        row = np.repeat(np.arange(len(counts)), counts)
        counts[row[outside]] = 0
        kept = counts[row] > 0
        columns, cells = columns[kept], cells[kept]
    pairs = np.empty((len(cells), 2), dtype=np.int64)
    np.add(
        columns, np.repeat(source.firsts - source.row_starts + shifts[0], counts), out=pairs[:, 0]
    )
    cells = cells + np.repeat(target.firsts + shifts[1], counts)
    weights = np.reciprocal(np.bincount(cells).take(cells).astype(np.float32))

    first_rows = starts_of(target.sizes)
    batch_counts = np.add.reduceat(counts, first_rows)
    np.subtract(cells, np.repeat(target.row_starts[first_rows], batch_counts), out=pairs[:, 1])
    for batch, start, count in zip(
        batches, starts_of(batch_counts).tolist(), batch_counts.tolist()
    ):
        if count:
            batch["alignments"] = torch.from_numpy(pairs[start : start + count])
            batch["align_weights"] = torch.from_numpy(weights[start : start + count])
        else:
            add_weightless_link(batch, pad)


def add_weightless_link(batch: Batch, pad: int) -> None:
    """Without any link the criterion logs one key less, and ranks' logs no longer add up."""
    sides = batch["net_input"]["src_tokens"], batch["target"]
    batch["alignments"] = torch.stack([(side[0] != pad).nonzero()[0] for side in sides], dim=1)
    batch["align_weights"] = torch.zeros(1)
