"""The one epoch iterator, in the shape that fairseq's trainer drives."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from fairseq.data.iterators import CountingIterator, EpochBatchIterating

from fairseq_ext.data import history, reports
from fairseq_ext.data.base import Batch, PlannedDataset
from fairseq_ext.data.epoch import Epoch
from fairseq_ext.data.history import EpochRecord, Mark
from fairseq_ext.data.planner import Planner, PlanSettings
from fairseq_ext.data.serving import Serving
from fairseq_ext.errors import InputError
from fairseq_ext.mix.ledger import Ledger
from fairseq_ext.sampling.arrays import Array

logger = logging.getLogger(__name__)

STATE_KEY = "fairseq_ext"


class PlanIterator(EpochBatchIterating):
    """Ranks take turns from one cursor over the epoch's plan, and checkpoints store that cursor."""

    def __init__(
        self,
        dataset: PlannedDataset,
        settings: PlanSettings,
        serving: Serving,
        epoch: int = 1,
        previous: "PlanIterator | None" = None,
    ) -> None:
        """fairseq asks for a new iterator each epoch. It carries on from the `previous` one."""
        self.dataset, self.settings, self.serving = dataset, settings, serving
        self.epoch = max(epoch, 1)
        self._planner: Planner = previous._planner if previous is not None else Planner(dataset)
        self._ledger = Ledger(settings.seed)  # after the last epoch that was begun
        self._history: list[EpochRecord] = []
        self._announced = False
        if previous is not None and 0 < previous._ledger.epoch < self.epoch:
            previous._save_cursor()
            self._ledger, self._history = previous._ledger, list(previous._history)
            self._announced = previous._announced
            self._inherit_length_groups()
        self._planned: tuple[Epoch, Ledger] | None = None
        self._batches: CountingIterator | None = None
        self._start = 0  # the cursor at which `_batches` begins
        self._steps_marked = 0

    def __len__(self) -> int:
        return self._steps_from(0)

    @property
    def next_epoch_idx(self) -> int:
        return self.epoch + 1 if self.end_of_epoch() else self.epoch

    def end_of_epoch(self) -> bool:
        return self._batches is not None and not self._batches.has_next()

    @property
    def iterations_in_epoch(self) -> int:
        return -(-self._cursor // self.serving.world_size)

    n = iterations_in_epoch

    @property
    def current(self) -> Epoch:
        if self._planned is None:
            self._planned = self._planner.plan(self.epoch, self._ledger, self.settings)
        return self._planned[0]

    @property
    def first_batch(self) -> Batch:
        behind = self._planned is None and self._ledger.epoch < self.epoch - 1
        if behind and self.serving.training and self.dataset.reads_in_bulk:
            # The trainer wants any batch, just before it loads the state that saves a replay.
            return self.dataset.filler(0)
        if not len(self.current.plan):
            raise InputError("the split has no rows within the size limits")
        workers = 0 if self.dataset.supports_fetch_outside_dataloader else 1
        return next(replace(self.serving, rank=0, workers=workers).batches(self.current, 0, 1))

    def next_epoch_itr(
        self,
        shuffle: bool = True,
        fix_batches_to_gpus: bool = False,
        set_dataset_epoch: bool = True,
    ) -> CountingIterator:
        if self.end_of_epoch():
            self._move_to(self.epoch + 1)
        epoch = self.current
        if self._start == 0:
            epoch.set_shuffle(shuffle)
        if self.serving.training:
            self._begin_training_epoch()
        steps = self._steps_from(self._start)
        batches = self.serving.batches(epoch, self._start, steps)
        self._batches = _Batches(batches, steps, epoch if self.serving.training else None)
        self._steps_marked = 0
        return self._batches

    def note_update(self, update: int) -> None:
        """Record that the batches taken since the last call make this update, counted from 1."""
        if self._batches is None or self._batches.n == self._steps_marked:
            return
        record, serving = self.current.record, self.serving
        cursor = self._start + self._steps_marked * serving.world_size
        if self._steps_marked == 0 or record.marks[-1].cursor_at(update) != cursor:
            frequency = serving.update_freq(self.epoch)
            record.marks.append(
                Mark(update, len(record.stages) - 1, cursor, serving.world_size, frequency)
            )
        self._steps_marked = self._batches.n

    def rows_of_update(self, update: int) -> tuple[PlannedDataset, list[Array]]:
        """The shards that a past update read, and the row ids of each of its batches."""
        for record in reversed(self._history):
            for mark in reversed(record.marks):
                if mark.update <= update:
                    epoch = Planner(self.dataset).restore(record, self._ledger)
                    places = np.arange(mark.cursor_at(update), mark.cursor_at(update + 1))
                    if record is self._history[-1]:
                        self._save_cursor()
                    if places[0] < record.stages[mark.stage].cursor:
                        return _rows_at(epoch, places, mark.stage)
                    break
        raise InputError(f"update {update} is not in this run's history")

    def rows_ahead(self, updates: int, curriculum: int) -> tuple[PlannedDataset, list[Array]]:
        """Likewise for the update that follows so many more. It moves to that update's epoch."""
        self.order_for(curriculum)
        while updates >= (left := self.updates_from(self._start)):
            self._begin_training_epoch()
            self._move_to(self.epoch + 1)
            self.order_for(curriculum)
            updates -= left
        batches = self.serving.world_size * self.serving.update_freq(self.epoch)
        return _rows_at(self.current, self._start + updates * batches + np.arange(batches), -1)

    def order_for(self, curriculum: int) -> None:
        """Shuffle the epoch or not, as the trainer will ask."""
        if self._start == 0:
            self.current.set_shuffle(self.epoch > curriculum)

    def updates_from(self, cursor: int) -> int:
        updates, rest = divmod(self._steps_from(cursor), self.serving.update_freq(self.epoch))
        return updates + (rest > 0 and not self.serving.skip_remainder)

    def state_dict(self) -> dict[str, Any]:
        self._save_cursor()
        return {
            "version": 2,
            "epoch": self.next_epoch_idx,
            "iterations_in_epoch": 0 if self.end_of_epoch() else self.iterations_in_epoch,
            STATE_KEY: history.to_plain(self._ledger, self._history),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._move_to(state_dict["epoch"])
        if STATE_KEY not in state_dict:
            self._ledger, self._history = Ledger(self.settings.seed), []
            done = state_dict.get("iterations_in_epoch", 0)
            logger.warning(
                f"the checkpoint is from another task, whose data order cannot carry over: epoch "
                f"{self.epoch} starts from its beginning"
                + (f", although that run had taken {done:,} steps of it" if done else "")
            )
            return
        self._ledger, self._history = history.from_plain(state_dict[STATE_KEY])
        self._inherit_length_groups()
        if self._history and self._history[-1].epoch == self.epoch:
            self._resume(self._planner.restore(self._history[-1], self._ledger))

    def _inherit_length_groups(self) -> None:
        if self._history and self.settings.keep_stored_length_groups:
            stored_count = self._history[-1].stages[-1].length_groups
            self.settings = replace(self.settings, length_groups=stored_count)

    def _resume(self, epoch: Epoch) -> None:
        self._planned = epoch, self._ledger
        wanted = self._planner.stage(self.settings, epoch.stage.shuffle)
        if replace(epoch.stage, cursor=0) != wanted:
            epoch.rebatch(wanted)
            logger.info(f"the rest of epoch {self.epoch} is batched anew, for the new settings")
            if epoch.dropped:
                logger.warning(
                    f"{epoch.dropped:,} rows left in epoch {self.epoch} are over the new limits "
                    f"of {wanted.limits} tokens, and are dropped"
                )
        self._start = epoch.stage.cursor
        whole_update = self.serving.update_freq(self.epoch) if self.serving.skip_remainder else 1
        if self._steps_from(self._start) < whole_update:
            self._move_to(self.epoch + 1)

    def _begin_training_epoch(self) -> None:
        epoch = self.current
        if self._planned and self._ledger.epoch < self.epoch:
            self._ledger = self._planned[1]
            self._history.append(epoch.record)
        if not self._announced and logger.isEnabledFor(logging.INFO):
            summary = f"epoch {self.epoch} has {len(epoch.plan):,} batches"
            if epoch.plan.length_group_count > 1:
                summary += f" of {epoch.plan.length_group_count} length groups"
            logger.info(f"{summary}\n{reports.mix_table(epoch)}")
        self._announced = True

    def _move_to(self, epoch: int) -> None:
        self._save_cursor()
        self.epoch, self._planned, self._batches, self._start = epoch, None, None, 0

    def _save_cursor(self) -> None:
        if self._planned is not None:
            self.current.stage.cursor = self._cursor

    @property
    def _cursor(self) -> int:
        return (
            self._start
            + (self._batches.n if self._batches is not None else 0) * self.serving.world_size
        )

    def _steps_from(self, cursor: int) -> int:
        steps, rest = divmod(max(len(self.current.plan) - cursor, 0), self.serving.world_size)
        if not self.serving.skip_remainder:
            return steps + (rest > 0)
        # The trainer cannot take an empty epoch, so fillers complete one that is all remainder.
        return steps if cursor else max(steps, self.serving.update_freq(self.epoch))


def _rows_at(epoch: Epoch, places: Array, stage: int) -> tuple[PlannedDataset, list[Array]]:
    epoch.catalog.dataset.set_epoch(epoch.record.epoch)
    return epoch.catalog.dataset, [ids for ids in epoch.row_ids(places, stage) if len(ids)]


class _Batches(CountingIterator):
    """Counts from 0 after a resume too, or fairseq's grouping would lose the epoch's tail."""

    def __init__(self, batches: Iterator[Batch], steps: int, reported: Epoch | None) -> None:
        super().__init__(batches, total=steps)
        self._epoch = reported

    def __next__(self) -> Batch:
        batch = super().__next__()
        if self.n == self.total:
            self._itr.close()
            if self._epoch is not None and logger.isEnabledFor(logging.INFO):
                logger.info(
                    f"epoch {self._epoch.record.epoch} drew\n{reports.shares_table(self._epoch)}"
                )
        return batch
