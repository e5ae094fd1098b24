"""A dataset's length indexes and cells, which lead from the plan's slots to rows."""

import os
from enum import Enum

import numpy as np

from fairseq_ext.corpora.array_set import ArraySet
from fairseq_ext.data.base import PlannedDataset
from fairseq_ext.mix.ledger import shard_name
from fairseq_ext.sampling.arrays import Array
from fairseq_ext.sampling.cells import Cells
from fairseq_ext.sampling.hashing import key_of
from fairseq_ext.sampling.length_classes import Limits
from fairseq_ext.sampling.length_index import LengthIndex


class Grouping(str, Enum):
    """What the rows of one batch must have in common."""

    NONE = "none"
    DIRECTION = "direction"
    CORPUS = "corpus"


class Catalog:
    def __init__(
        self,
        whole: PlannedDataset,
        round_number: int,
        limits: Limits,
        grouping: Grouping,
        seed: int,
    ) -> None:
        self.dataset = dataset = whole.at_round(round_number)
        self.key = catalog_key(whole, round_number, limits, grouping, seed)
        self.shard_names = self.key[0]
        # Ranks that start together begin at different corpora, and so share the indexing.
        count = len(dataset.names)
        indexes: dict[int, LengthIndex] = {}
        for step in range(count):
            corpus = (os.getpid() * 7919 + step) % count
            indexes[corpus] = dataset.length_index(corpus, limits)
        self.indexes = [indexes[corpus] for corpus in range(count)]
        self.fingerprints = [index.fingerprint for index in self.indexes]
        self._orders = ArraySet([index.order for index in self.indexes])

        labels = {
            Grouping.NONE: [None] * count,
            Grouping.DIRECTION: dataset.directions(),
            Grouping.CORPUS: range(count),
        }[grouping]
        first_with_label: dict[object, int] = {}
        # A group's number is its first corpus.
        groups = [
            first_with_label.setdefault(label, corpus)
            for corpus, label in enumerate(zip(dataset.kinds(), labels))
        ]
        keys = [key_of(seed, "rows", name) for name in self.shard_names]
        self.cells = Cells(self.indexes, np.array(groups), np.array(keys, dtype=np.uint64))
        self._last_draws: tuple[list[int], Array] | None = None

    def draws(self, totals: list[int]) -> Array:
        """Remembers the last answer, because one epoch starts where the other ended."""
        last = self._last_draws
        if last is None or last[0] != totals:
            last = self._last_draws = totals, self.cells.draws(totals)
        return last[1]

    def ids(self, corpus: Array, slots: Array) -> Array:
        return self._orders.take(corpus, slots) + self.dataset.offsets[corpus]

    def ids_over_limit(self) -> Array:
        return np.concatenate(
            [
                index.rows_over_limit() + offset
                for index, offset in zip(self.indexes, self.dataset.offsets)
            ]
        )


def catalog_key(
    whole: PlannedDataset, round_number: int, limits: Limits, grouping: Grouping, seed: int
) -> tuple[list[str], Limits, Grouping, int, int]:
    """Equal for two catalogs of one dataset if either can stand for the other."""
    names = whole.names
    if whole.mixture is not None:
        names = [shard_name(member, round_number) for member in whole.mixture.members]
    return names, limits, grouping, seed, whole.revision
