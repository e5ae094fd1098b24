"""A torch `DataLoader` that reads a window of batches at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from fairseq_ext.compat.forked_workers import worker_context
from fairseq_ext.data.base import Window
from fairseq_ext.data.gnmt.collation import PaddedBatches, build_collate_fn, padded
from fairseq_ext.data.gnmt.options import whole_number
from fairseq_ext.data.gnmt.rows import LineDataset
from fairseq_ext.data.gnmt.samplers import RankSampler


class WindowLoader(DataLoader[Any]):
    """Gives the batches that `DataLoader` would, from the same dataset, sampler and collater."""

    dataset: LineDataset
    sampler: RankSampler

    def __init__(self, sampler: RankSampler, batch_first: bool, num_workers: int) -> None:
        self._batch_first = batch_first
        self._own_collate_fn = build_collate_fn(batch_first, sampler.dataset.parallel, sort=True)
        super().__init__(
            sampler.dataset,
            sampler.batch_size,
            sampler=sampler,
            num_workers=whole_number("num_workers", num_workers, 0),
            multiprocessing_context=worker_context(num_workers),
            collate_fn=self._own_collate_fn,
            pin_memory=torch.cuda.is_available(),
        )
        # torch takes either this or `batch_size` and `sampler`, and GNMT's loops read those.
        vars(self)["batch_sampler"] = sampler.batches

    def __iter__(self) -> Any:
        if (
            self.collate_fn is not self._own_collate_fn
            or type(self.dataset).__getitem__ is not LineDataset.__getitem__
        ):
            return super().__iter__()  # the caller's own code must see each row
        windows = DataLoader(
            _WindowReader(self.dataset),
            batch_size=None,
            sampler=self._windows(self.sampler.whole_epoch()),
            collate_fn=_unchanged,
            num_workers=self.num_workers,
            pin_memory=self.pin_memory,
            timeout=self.timeout,
            worker_init_fn=self.worker_init_fn,
            multiprocessing_context=self.multiprocessing_context,
            generator=self.generator,
            prefetch_factor=self.prefetch_factor,
        )
        return (batch for window in windows for batch in window.batches(self._batch_first))

    def _windows(self, epoch: Window) -> Iterator[Window]:
        tokens = max(int(np.sum(np.asarray(self.dataset.lengths))), 1)
        rows = sum(side.window_tokens for side in self.dataset.sides) * len(self.dataset) // tokens
        batches, start = max(rows // self.sampler.batch_size, 1), 0
        for first in range(0, len(epoch.sizes), batches):
            sizes = epoch.sizes[first : first + batches]
            stop = start + int(sizes.sum())
            yield Window(epoch.ids[start:stop], sizes)
            start = stop


class _WindowReader(Dataset[PaddedBatches]):
    def __init__(self, dataset: LineDataset) -> None:
        self._dataset = dataset

    def __getitem__(self, window: Window) -> PaddedBatches:
        lines = self._dataset.line_numbers[window.ids]
        return padded([side.spans(lines) for side in self._dataset.sides], window.sizes, sort=True)


def _unchanged(window: Any) -> Any:
    return window
