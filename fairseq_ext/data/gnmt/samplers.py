"""GNMT's samplers. They drop no row, and consecutive ranks get consecutive batches."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from fairseq_ext.data.base import Window
from fairseq_ext.data.gnmt.options import whole_number
from fairseq_ext.data.padding import longest_first, split_rows
from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array, ranges, starts_of
from fairseq_ext.sampling.hashing import key_of
from fairseq_ext.sampling.passes import shuffled
from fairseq_ext.sampling.permutation import permute_range

logger = logging.getLogger(__name__)


class RankSampler(Sampler[int]):
    """Deals an epoch's rows to the ranks. A step is one batch on each rank."""

    def __init__(
        self, dataset: Any, batch_size: int, world_size: int | None, rank: int | None
    ) -> None:
        distributed = dist.is_available() and dist.is_initialized()
        if world_size is None:
            world_size = dist.get_world_size() if distributed else 1
        if rank is None:
            rank = dist.get_rank() if distributed else 0
        self.world_size = whole_number("world_size", world_size)
        self.rank = whole_number("rank", rank, 0)
        if rank >= world_size:
            raise InputError(f"rank must be below the world size of {world_size}, not {rank}")
        self.dataset, self.epoch = dataset, 0
        self.batch_size = whole_number("batch_size", batch_size)
        self.global_batch_size = self.batch_size * self.world_size

    def set_epoch(self, epoch: int) -> None:
        self.epoch = whole_number("epoch", epoch, 0)

    @property
    def batches(self) -> "RankBatches":
        """For the `batch_sampler` of a `DataLoader`, which would cut the last ones elsewhere."""
        return RankBatches(self)

    def __len__(self) -> int:
        return int(self.batch_sizes().sum())

    def __iter__(self) -> Iterator[int]:
        return iter(self.whole_epoch().ids.tolist())

    def batch_sizes(self) -> Array:
        sizes = self._sizes()[:, self.rank]
        return sizes[sizes > 0]

    def whole_epoch(self) -> Window:
        """This rank's batches."""
        sizes = self._sizes()
        starts = starts_of(sizes.ravel())[self.rank :: self.world_size]
        return Window(self._rows()[ranges(starts, sizes[:, self.rank])], self.batch_sizes())

    def _sizes(self) -> Array:
        """Of every batch, by step and rank. The last step's rows are spread evenly."""
        steps, rest = divmod(self._row_count(), self.global_batch_size)
        sizes = np.full((steps + (rest > 0), self.world_size), self.batch_size)
        if rest:
            # With less than a row for each rank, the step before gives some up.
            tail = sizes[-2 if rest < self.world_size else -1 :].reshape(-1)
            each, more = divmod(rest + self.batch_size * (len(tail) - self.world_size), len(tail))
            tail[:] = each + (np.arange(len(tail)) < more)
        return sizes

    def _row_count(self) -> int:
        raise NotImplementedError

    def _rows(self) -> Array:
        """Of all ranks, in the order of their batches."""
        raise NotImplementedError


class RankBatches(Sampler[list[int]]):
    def __init__(self, sampler: RankSampler) -> None:
        self.sampler = sampler

    def __len__(self) -> int:
        return len(self.sampler.batch_sizes())

    def __iter__(self) -> Iterator[list[int]]:
        epoch = self.sampler.whole_epoch()
        return (rows.tolist() for rows in split_rows(epoch.ids, epoch.sizes))


class StaticDistributedSampler(RankSampler):
    """The dataset in order, `repeat` times. With `pad`, row 0 fills the last step."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        pad: bool,
        repeat: float = 1,
        world_size: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, world_size, rank)
        if not 0 < repeat < math.inf:
            raise InputError(f"repeat must be a positive number, not {repeat!r}")
        self.pad, self.repeat = pad, repeat

    def _unpadded_count(self) -> int:
        return int(len(self.dataset) * self.repeat)

    def _row_count(self) -> int:
        count = self._unpadded_count()
        return count + (-count % self.global_batch_size if self.pad else 0)

    def _rows(self) -> Array:
        rows = np.arange(self._unpadded_count()) % len(self.dataset)
        return np.pad(rows, (0, self._row_count() - len(rows)))


class DistributedSampler(RankSampler):
    """Random batches. An epoch's order depends on `seeds[epoch]` alone."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        seeds: Sequence[int] | None,
        world_size: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, world_size, rank)
        if seeds is None or np.ndim(seeds) != 1:
            raise InputError(f"seeds must be a list with one seed for each epoch, not {seeds!r}")
        self.seeds = seeds
        if repeats := self._row_count() - len(dataset):
            logger.warning(f"each epoch repeats {repeats} rows, so that no rank lacks a batch")

    def _row_count(self) -> int:
        """A rank without a batch would leave the others waiting for its gradient."""
        steps = -(-len(self.dataset) // self.global_batch_size)
        return max(len(self.dataset), steps * self.world_size)

    def _rows(self) -> Array:
        if self.epoch >= len(self.seeds):
            raise InputError(
                f"seeds has {len(self.seeds)} entries, and none for epoch {self.epoch}; "
                "give one for each epoch, counted from 0"
            )
        seed = int(self.seeds[self.epoch])
        rows = self._grouped(key_of(seed, "rows"))
        if len(rows) < self._row_count():
            rows = np.resize(rows, self._row_count())
        full = int(np.count_nonzero(self._sizes().sum(axis=1) == self.global_batch_size))
        steps = rows[: full * self.global_batch_size].reshape(full, self.global_batch_size)
        steps[:] = steps[permute_range(0, full, full, key_of(seed, "steps"))]
        return rows

    def _grouped(self, key: np.uint64) -> Array:
        """Every row once, next to those that it should share a step with."""
        return permute_range(0, len(self.dataset), len(self.dataset), key)


class ShardingSampler(DistributedSampler):
    """Random shards of `shard_size` steps, each sorted by `lengths` before it is cut."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        seeds: Sequence[int] | None,
        shard_size: int,
        world_size: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, seeds, world_size, rank)
        self.shard_size = whole_number("shard_size", shard_size)

    def _grouped(self, key: np.uint64) -> Array:
        rows = super()._grouped(key)
        starts = np.arange(0, len(rows), self.shard_size * self.global_batch_size)
        lengths = np.asarray(self.dataset.lengths, dtype=np.int64)[rows]
        return rows[longest_first(lengths, np.diff(starts, append=len(rows)))]


class BucketingSampler(DistributedSampler):
    """Buckets of equal width by the longer side. A bucket's remainder joins the next one."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        seeds: Sequence[int] | None,
        num_buckets: int,
        world_size: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, seeds, world_size, rank)
        self.num_buckets = whole_number("num_buckets", num_buckets)

    def _grouped(self, key: np.uint64) -> Array:
        dataset = self.dataset
        if hasattr(dataset, "tgt_lengths"):
            lengths = np.maximum(np.asarray(dataset.src_lengths), np.asarray(dataset.tgt_lengths))
        else:
            lengths = np.asarray(dataset.lengths)
        longest = getattr(dataset, "max_len", None) or int(lengths.max(initial=1))
        buckets = np.minimum(lengths // -(-longest // self.num_buckets), self.num_buckets - 1)
        return shuffled(np.arange(len(dataset)), len(dataset), key, buckets)
