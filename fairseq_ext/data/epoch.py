"""One epoch of a dataset: its plan, and the rows at any places of it."""

import numpy as np

from fairseq_ext.data.catalog import Catalog
from fairseq_ext.data.history import EpochRecord, Stage
from fairseq_ext.sampling.arrays import Array
from fairseq_ext.sampling.hashing import key_of
from fairseq_ext.sampling.plan import EpochPlan, without_long_rows
from fairseq_ext.sampling.sequence import Draws, RowSequence


class Epoch:
    """Follows from its record and the data alone."""

    def __init__(self, catalog: Catalog, record: EpochRecord) -> None:
        self.catalog, self.record = catalog, record
        self._cell_totals = catalog.draws(record.before), catalog.draws(record.after)
        self.dropped = 0  # rows that the last stage's limits cost
        self.plans: list[EpochPlan] = []
        for stage in record.stages:
            self._plan_stage(stage)

    @property
    def stage(self) -> Stage:
        return self.record.stages[-1]

    @property
    def plan(self) -> EpochPlan:
        return self.plans[-1]

    def rebatch(self, stage: Stage) -> None:
        """Batch the rows that are left in another way."""
        self.record.stages.append(stage)
        self._plan_stage(stage)

    def set_shuffle(self, shuffle: bool) -> None:
        if shuffle != self.stage.shuffle:
            self.stage.shuffle = shuffle
            self.plans.pop()
            self._plan_stage(self.stage)

    def row_ids(self, places: Array, stage: int = -1) -> list[Array]:
        chosen = self.plans[stage].select(places)
        return np.split(self.catalog.ids(chosen.corpus, chosen.slots), np.cumsum(chosen.sizes)[:-1])

    def _plan_stage(self, stage: Stage) -> None:
        record, number = self.record, len(self.plans)
        # A curriculum orders batches by length, so an unshuffled batch has one length group.
        length_group_count = stage.length_groups if stage.shuffle else 1
        sequence: RowSequence
        if number == 0:
            sampled = self.catalog.dataset.mixture is not None
            sequence = self.draws = Draws(
                self.catalog.cells,
                *self._cell_totals,
                longest=max(stage.limits),
                mixing_key=key_of(record.seed, "mixing", record.epoch) if sampled else None,
                shuffle_levels=length_group_count > 1,
            )
        else:
            earlier = record.stages[number - 1]
            sequence, self.dropped = self.plan.rest(earlier.cursor), 0
            if stage.limits != earlier.limits:
                sequence, self.dropped = without_long_rows(
                    sequence,
                    stage.limits,
                    lambda *slots: self.catalog.dataset.too_long(
                        self.catalog.ids(*slots), stage.limits
                    ),
                )
        key = key_of(record.seed, "order", record.epoch, number) if stage.shuffle else None
        self.plans.append(EpochPlan(sequence, stage.budget, stage.block, key, length_group_count))
