"""Turns an epoch's plan into one rank's batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee

import numpy as np
import torch

from fairseq_ext.compat.forked_workers import worker_context
from fairseq_ext.data.base import Batch, Window
from fairseq_ext.data.epoch import Epoch
from fairseq_ext.data.filling import filled
from fairseq_ext.data.grouped_batches import join_length_groups
from fairseq_ext.data.prefetch import prefetched, windows
from fairseq_ext.sampling.arrays import Array
from fairseq_ext.sampling.plan import Selection

# Marks a training batch that only keeps a rank in step, and must count for nothing.
FILLER = "filler"
MOST_BATCHES_IN_A_WINDOW = 512


@dataclass(frozen=True)
class Serving:
    """How this process takes its turns."""

    training: bool = False
    world_size: int = 1
    rank: int = 0
    workers: int = 0
    buffer: int = 0
    skip_remainder: bool = False
    update_freqs: Sequence[int] = (1,)
    pin_memory: bool = True  # False if the consumer copies batches to pinned memory itself

    def update_freq(self, epoch: int) -> int:
        return self.update_freqs[min(epoch, len(self.update_freqs)) - 1]

    def batches(self, epoch: Epoch, cursor: int, steps: int) -> Iterator[Batch]:
        dataset, layout = epoch.catalog.dataset, epoch.plan.layout
        largest = dataset.window_tokens * layout.count // max(layout.tokens, 1)
        largest = min(max(largest, 1), MOST_BATCHES_IN_A_WINDOW)

        def places(window: range) -> Array:
            return cursor + np.arange(window.start, window.stop) * self.world_size + self.rank

        if not dataset.reads_in_bulk:
            return self._collated(epoch, map(places, windows(steps, largest)))
        return prefetched(
            lambda window: self._read(epoch, places(window)),
            steps,
            largest,
            self.workers,
            self.buffer,
            self.pin_memory,
        )

    def window(self, epoch: Epoch, chosen: Selection) -> Window:
        """The length groups of the chosen batches that have rows."""
        real, widths = chosen.sizes > 0, self._fixed_widths(epoch, chosen)
        return Window(
            epoch.catalog.ids(chosen.corpus, chosen.slots),
            chosen.length_group_sizes[chosen.length_group_sizes > 0],
            epoch.stage.budget.length_multiple,
            None if widths is None else widths[real],
            epoch.record.epoch,
        )

    def _fixed_widths(self, epoch: Epoch, chosen: Selection) -> Array | None:
        budget = epoch.stage.budget
        if not (self.training and budget.shapes):
            return None
        return budget.padded(np.where(chosen.sizes > 0, chosen.widths, budget.longest))

    def _read(self, epoch: Epoch, places: Array) -> list[Batch]:
        dataset, budget = epoch.catalog.dataset, epoch.stage.budget
        chosen = epoch.plan.select(places)
        window, widths = self.window(epoch, chosen), self._fixed_widths(epoch, chosen)
        batches = dataset.read(window) if len(window.ids) else []
        if epoch.plan.length_group_count > 1:
            batches = join_length_groups(batches, chosen.length_group_sizes)
        for place in np.flatnonzero(chosen.sizes == 0).tolist():
            corpus = int(chosen.groups[place])
            width = None if widths is None else int(widths[place])
            batches.insert(
                place, {**dataset.filler(corpus, width), FILLER: True} if self.training else {}
            )
        if widths is not None:
            rows = budget.rows(widths)
            for place in np.flatnonzero(chosen.sizes < rows).tolist():
                blank = dataset.blank(int(batches[place]["corpus_id"][0]), int(widths[place]))
                batches[place] = filled(batches[place], blank, int(rows[place]))
        return batches

    def _collated(self, epoch: Epoch, windows_of_places: Iterator[Array]) -> Iterator[Batch]:
        """Python runs for each of a foreign dataset's rows, so its workers are processes."""
        dataset = epoch.catalog.dataset
        if dataset.supports_prefetch:
            dataset.prefetch(range(len(dataset)))

        def planned() -> Iterator[tuple[list[int], bool]]:
            for places in windows_of_places:
                for place, ids in zip(places, epoch.row_ids(places)):
                    # Nothing but one of its own rows is known to suit a foreign collater.
                    like = (
                        ids
                        if len(ids)
                        else epoch.row_ids(np.array([epoch.plan.real_place(place)]))[0][:1]
                    )
                    yield like.tolist(), len(ids) > 0

        for_loader, for_us = tee(planned())
        loader: Iterable[Batch] = torch.utils.data.DataLoader(
            dataset,
            batch_sampler=(ids for ids, _ in for_loader),
            collate_fn=dataset.collater,
            num_workers=self.workers,
            multiprocessing_context=worker_context(self.workers),
            prefetch_factor=max(2, -(-self.buffer // self.workers)) if self.workers else None,
            pin_memory=torch.cuda.is_initialized(),
            # Or the loader would take a number from the generator that dropout uses.
            generator=torch.Generator().manual_seed(epoch.record.seed + epoch.record.epoch),
        )
        for (_, real), batch in zip(for_us, loader):
            yield batch if real else {**batch, FILLER: True} if self.training else {}
