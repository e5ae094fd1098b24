"""A drop-in for fairseq's `MultiCorpusDataset`."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
from fairseq.data import FairseqDataset

from fairseq_ext.data.base import PlannedDataset
from fairseq_ext.data.batching import as_limits
from fairseq_ext.data.children import (
    Leaf,
    blame,
    blaming,
    check_child,
    child_lengths,
    collation_difference,
    is_mix,
    leaves_of,
)
from fairseq_ext.data.mix_items import as_child_gave, unwrapped, with_full_id
from fairseq_ext.errors import InputError
from fairseq_ext.mix.ledger import Ledger, Mixture
from fairseq_ext.mix.schedule import constant
from fairseq_ext.mix.shares import Member, Sampling
from fairseq_ext.mix.values import parse_number
from fairseq_ext.sampling.arrays import Array
from fairseq_ext.sampling.hashing import key_of
from fairseq_ext.sampling.length_classes import LONGEST, Limits
from fairseq_ext.sampling.length_index import LengthIndex, build_length_index
from fairseq_ext.sampling.passes import drawn_rows, shuffled


class MultiCorpusDataset(PlannedDataset):
    """Mixes datasets by a distribution. Each one's rows are seen k or k+1 times across epochs.

    An epoch is as long as the datasets of non-zero weight together. With `sort_indices` its rows
    come by `num_tokens`. With `batch_sample` each batch is from one dataset, and if
    `distributed_rank` is given too, the batches are shuffled, alike on all ranks.
    """

    mixes_children = True
    reads_in_bulk = False
    sides = 3  # two for `size`, which is filtered, and `num_tokens`, which fills batches

    def __init__(
        self,
        datasets: Mapping[str, FairseqDataset],
        distribution: Sequence[float],
        seed: int,
        sort_indices: bool = False,
        batch_sample: bool = False,
        distributed_rank: int | None = None,
    ) -> None:
        if len(datasets) != len(distribution):
            raise InputError(f"{len(datasets)} datasets have {len(distribution)} weights")
        for name, child in datasets.items():
            check_child(name, child)
        weights = [
            parse_number(w, f"the weight of {n}", True) for n, w in zip(datasets, distribution)
        ]
        if not any(weights):
            raise InputError("no dataset has a weight above 0")
        self.datasets, self.dataset_list = datasets, list(datasets.values())
        self.distribution = [weight / sum(weights) for weight in weights]
        self.seed, self.sort_indices, self.batch_sample = seed, sort_indices, batch_sample
        self.distributed_rank = distributed_rank
        self.epoch = 1
        self._keys, self._leaves = list(datasets), leaves_of(self)
        self._leaf_lengths: dict[int, list[Array]] = {}
        self._ledger = Ledger(seed)
        self._check_collation()
        self._lay_out()

    def _check_collation(self) -> None:
        first_of_kind: dict[object, Leaf] = {}
        for leaf in self._leaves:
            first = first_of_kind.setdefault(leaf.kind, leaf)
            if difference := collation_difference(first.dataset, leaf.dataset):
                raise InputError(
                    f"{first.name} and {leaf.name} cannot share a batch, because {difference}; "
                    "make them alike, or pass batch_sample=True"
                )

    def _lay_out(self) -> None:
        rows = [len(leaf.dataset) for leaf in self._leaves]
        for leaf, count in zip(self._leaves, rows):
            if count == 0:
                raise InputError(f"{leaf.name} has a weight, but no rows")
        members = [
            Member(leaf.name, leaf.name, (count,), weight=constant(leaf.share))
            for leaf, count in zip(self._leaves, rows)
        ]
        mixture = Mixture(members, Sampling(round_rows=sum(rows)))
        super().__init__([leaf.name for leaf in self._leaves], rows, mixture)
        self.total_num_instances = sum(rows)
        self.num_instances_per_dataset = [
            len(child) if weight else 0
            for child, weight in zip(self.dataset_list, self.distribution)
        ]
        self.dataset_offsets = np.cumsum([0, *self.num_instances_per_dataset[:-1]]).tolist()
        self._mixture, self._table = mixture, list[Array]()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_leaf_lengths": {}, "_table": []}

    def set_epoch(self, epoch: int, **unused: Any) -> None:
        # fairseq's own mix forwards no epoch, so the leaves inside a mix are told as well.
        mixes = [(name, child) for name, child in self.datasets.items() if is_mix(child)]
        for name, child in [*mixes, *((leaf.name, leaf.dataset) for leaf in self._leaves)]:
            with blaming(name):
                child.set_epoch(epoch)
        # A wrapper over a plain file fails on this property, and may change for all we know.
        changing = [
            number
            for number, leaf in enumerate(self._leaves)
            if not getattr(leaf.dataset, "can_reuse_epoch_itr_across_epochs", False)
        ]
        if changing and (epoch != self.epoch or not self.revision):
            for number in changing:
                self._leaf_lengths.pop(number, None)
            self.revision += 1
            self._lay_out()
        self.epoch = epoch

    def _map_index(self, index: int) -> tuple[int, str]:
        if not 0 <= index < self.total_num_instances:
            raise IndexError(f"Invalid index: {index}, max: {self.total_num_instances}")
        child = bisect_right(self.dataset_offsets, index) - 1
        return index - self.dataset_offsets[child], self._keys[child]

    def __getitem__(self, index: int) -> MutableMapping[str, Any]:
        row, name = self._map_index(int(index))
        try:
            item = self.datasets[name][row]
        except Exception as error:
            blame(error, name)
            raise
        return with_full_id(item, index)

    def collater(self, samples: Sequence[Any]) -> Any:
        if len(samples) == 0:
            return None
        # A subclass's items may have no full_id.
        ids = [
            item["full_id"] for item in samples if isinstance(item, Mapping) and "full_id" in item
        ] or [0]
        name = self._map_index(ids[0])[1]
        child, restore = self.datasets[name], as_child_gave
        if is_mix(child) and self._map_index(min(ids))[1] != self._map_index(max(ids))[1]:
            # That mix knows only its own rows, but its leaf's collater takes them all.
            name, child = self._leaves[bisect_right(self.offsets.data, ids[0]) - 1][:2]
            restore = unwrapped
        with blaming(name):
            return child.collater(list(map(restore, samples)))

    def size(self, index: int) -> Any:
        row, name = self._map_index(index)
        return self.datasets[name].size(row)

    def num_tokens(self, index: int) -> int:
        row, name = self._map_index(index)
        return self.datasets[name].num_tokens(row)

    def attr(self, attr: str, index: int) -> Any:
        row, name = self._map_index(index)
        return self.datasets[name].attr(attr, row)

    @property
    def sizes(self) -> Array:
        first, second, _ = (side.astype(np.int64) for side in self._lengths_table())
        return np.stack([first, second], axis=1) if second.any() else first

    def lengths(self, ids: Array) -> list[Array]:
        return [side.take(ids).astype(np.int64) for side in self._lengths_table()]

    def num_tokens_vec(self, indices: Any) -> Array:
        return self._lengths_table()[2].take(self._checked(indices)).astype(np.int64)

    def limits(self, max_sizes: Any, longest: int = LONGEST) -> Limits:
        return (*as_limits(max_sizes, 2, longest), longest)

    def too_long(self, ids: Array, limits: Limits) -> Array:
        over = self._over(self._lengths_table(), limits)
        return over.take(ids) if over.any() else np.zeros(len(ids), dtype=bool)

    def length_index(self, corpus: int, limits: Limits) -> LengthIndex:
        def read_lengths(start: int, stop: int) -> list[Array]:
            first, second, cost = sides = self.lengths(
                np.arange(start, stop) + self.offsets[corpus]
            )
            usual = np.maximum(first, second) == cost
            first = np.where(self._over(sides, limits), limits[2] + 1, np.where(usual, first, cost))
            return [first, second * usual]

        return build_length_index(len(self._leaves[corpus].dataset), read_lengths, limits[2:] * 2)

    @staticmethod
    def _over(sides: Sequence[Array], limits: Limits) -> Array:
        over = np.zeros(len(sides[0]), dtype=bool)
        for side, limit in zip(sides, limits):
            if int(side.max(initial=0)) > limit:
                over |= side > max(limit, 0)
        return over

    def _lengths_table(self) -> list[Array]:
        self._table = self._table or self._read_lengths()
        return self._table

    def _read_lengths(self) -> list[Array]:
        kind, ours = type(self), MultiCorpusDataset
        if kind.size is not ours.size or kind.num_tokens is not ours.num_tokens:
            return child_lengths(self, in_bulk=False)
        for number, leaf in enumerate(self._leaves):
            if number not in self._leaf_lengths:
                with blaming(leaf.name):
                    self._leaf_lengths[number] = child_lengths(leaf.dataset)
        each = [self._leaf_lengths[number] for number in range(len(self._leaves))]
        return [np.concatenate(side) for side in zip(*each)]

    def kinds(self) -> list[object]:
        return [leaf.kind for leaf in self._leaves]

    def ordered_indices(self) -> Array:
        if self._ledger.epoch >= self.epoch:
            self._ledger = Ledger(self.seed)
        self._ledger = self._mixture.ledger_before(self.epoch, self._ledger)
        quota, _ = self._mixture.next_epoch(self._ledger)
        ids, filled = np.empty(len(self), dtype=np.int64), 0
        for leaf, offset, before, after in zip(
            self._leaves, self.offsets, quota.before, quota.after
        ):
            for rows in drawn_rows(
                before, after, len(leaf.dataset), key_of(self.seed, "rows", leaf.name)
            ):
                np.add(rows, offset, out=ids[filled : filled + len(rows)])
                filled += len(rows)
        costs = self._lengths_table()[2] if self.sort_indices else None
        return shuffled(ids, len(self), key_of(self.seed, "order", self.epoch), costs)

    def batch_by_size(
        self,
        indices: Any,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[Array]:
        ids = self._checked(indices)
        numbers: dict[object, int] = {}
        kinds = [numbers.setdefault(kind, len(numbers)) for kind in self.kinds()]
        groups = [ids]
        if len(numbers) > 1:
            kind_of_row = np.repeat(
                np.array(kinds, np.min_scalar_type(len(kinds))), np.diff(self.offsets)
            )
            kind = kind_of_row.take(ids)
            groups = np.split(
                ids.take(np.argsort(kind, kind="stable")), np.cumsum(np.bincount(kind))[:-1]
            )
        limits, batches = (max_tokens, max_sentences, required_batch_size_multiple), []
        for group in groups:
            batches += super().batch_by_size(group, *limits)
        if self.batch_sample and self.distributed_rank is not None:
            order = shuffled(
                np.arange(len(batches)), len(batches), key_of(self.seed, "batches", self.epoch)
            )
            batches = [batches[number] for number in order.tolist()]
        return batches

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return False

    @property
    def supports_fetch_outside_dataloader(self) -> bool:
        return all(
            getattr(leaf.dataset, "supports_fetch_outside_dataloader", True)
            for leaf in self._leaves
        )

    @property
    def supports_prefetch(self) -> bool:
        return any(leaf.dataset.supports_prefetch for leaf in self._leaves)

    def prefetch(self, indices: Iterable[int]) -> None:
        ids = np.unique(np.fromiter(indices, np.int64))
        pieces = np.split(ids, np.searchsorted(ids, self.offsets[1:-1]))
        for leaf, offset, piece in zip(self._leaves, self.offsets, pieces):
            if leaf.dataset.supports_prefetch:
                leaf.dataset.prefetch((piece - offset).tolist())
