"""What the epoch iterator asks of a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairseq_ext.data.batching import LengthBatching
from fairseq_ext.data.padding import Padding
from fairseq_ext.mix.ledger import Mixture
from fairseq_ext.sampling.arrays import Array, piece_of, starts_of
from fairseq_ext.sampling.length_classes import Limits
from fairseq_ext.sampling.length_index import LengthIndex, build_length_index

Batch = dict[str, Any]


@dataclass(frozen=True)
class Window:
    """Some batches to read at once. None is empty."""

    ids: Array  # of their rows, end to end
    sizes: Array  # the rows in each
    length_multiple: int = 1
    widths: Array | None = None  # of each, where shapes are fixed
    epoch: int | None = None  # if not the one that the dataset was last set to

    def padding(self, lengths: Array, left: bool = False, uncounted: int = 0) -> Padding:
        """`uncounted` tokens of each row are in `lengths`, but not in the dataset's own."""
        if self.widths is not None:
            return Padding(lengths, self.sizes, self.widths + uncounted, left)
        widths = np.maximum.reduceat(lengths, starts_of(self.sizes))
        return Padding(lengths, self.sizes, widths + -widths % self.length_multiple, left)


def one_batch(ids: Sequence[int], width: int | None = None, length_multiple: int = 1) -> Window:
    widths = None if width is None else np.array([width])
    return Window(np.array(ids, dtype=np.int64), np.array([len(ids)]), length_multiple, widths)


class PlannedDataset(LengthBatching):
    """Corpora laid end to end. A row's id is its corpus's offset plus its line number."""

    # If not, batches are collated item by item in worker processes, and cannot be padded to shapes.
    reads_in_bulk = True
    # How many cells of its longer side a window should have, to fit the CPU's cache.
    window_tokens = 2**17
    # Goes up whenever `set_epoch` changes lengths.
    revision = 0

    def __init__(self, names: Sequence[str], rows: Sequence[int], mixture: Mixture | None) -> None:
        """Without a mixture, an epoch is every row once."""
        self.names, self.mixture = list(names), mixture
        self.offsets = np.cumsum([0, *rows], dtype=np.int64)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def read(self, window: Window) -> list[Batch]:
        raise NotImplementedError

    def lengths_in_epoch(self, ids: Array, epoch: int) -> Sequence[Array]:
        """As the rows are read, which may be shorter than they are planned."""
        return self.lengths(ids)

    def left_out(self, corpus: int) -> Iterator[tuple[str, Array]]:
        """Causes for which rows of the files got no id, and those rows' lengths."""
        return iter(())

    def filler(self, corpus: int, width: int | None = None) -> Batch:
        """A batch of one row that a model can run, and that is no corpus's row."""
        raise NotImplementedError

    def blank(self, corpus: int, width: int) -> Batch:
        """A filler whose loss is zero."""
        raise NotImplementedError

    def at_round(self, round_number: int) -> "PlannedDataset":
        """The dataset with the shards of this round."""
        return self

    def kinds(self) -> Sequence[object]:
        """Only corpora with equal values here can ever share a batch."""
        return [None] * len(self.names)

    def directions(self) -> Sequence[object]:
        """Corpora with equal values here may share a batch that must have one direction."""
        return self.names

    def length_index(self, corpus: int, limits: Limits) -> LengthIndex:
        first, stop = self.offsets[corpus : corpus + 2].tolist()
        return build_length_index(
            stop - first, lambda start, stop: self.lengths(np.arange(start, stop) + first), limits
        )

    def describe(self, row_id: int) -> str:
        corpus = int(piece_of(self.offsets, row_id))
        return f"{self.names[corpus]}, row {row_id - self.offsets[corpus]}"
