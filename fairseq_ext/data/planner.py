"""Plans a dataset's epochs one after another, and again from their records."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from fairseq_ext.data.base import PlannedDataset
from fairseq_ext.data.catalog import Catalog, Grouping, catalog_key
from fairseq_ext.data.epoch import Epoch
from fairseq_ext.data.history import EpochRecord, Stage
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.ledger import Ledger, Quota
from fairseq_ext.sampling.layout import Budget
from fairseq_ext.sampling.length_classes import EDGES, Limits, longer_bucket
from fairseq_ext.sampling.shapes import least_padding_widths

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlanSettings:
    budget: Budget
    limits: Limits
    seed: int = 1
    grouping: Grouping = Grouping.NONE
    block: int = 1  # how many neighbouring batches are shuffled as one
    skip_long_rows: bool = True
    shape_count: int = 0  # if above 0, choose at most this many shapes for all batches
    length_groups: int = 1  # in each batch
    keep_stored_length_groups: bool = False  # whether a resumed run's own count takes precedence


class Planner:
    """Keeps the catalog of the last epoch planned, because the next one usually needs it too."""

    def __init__(self, dataset: PlannedDataset) -> None:
        self.dataset = dataset
        self._catalog: Catalog | None = None
        self._budgets: dict[PlanSettings, Budget] = {}

    def stage(self, settings: PlanSettings, shuffle: bool) -> Stage:
        if settings not in self._budgets:
            shapes = self._least_padding_shapes(settings) if settings.shape_count else None
            self._budgets[settings] = settings.budget.with_shapes(shapes)
        return Stage(
            budget=self._budgets[settings],
            limits=settings.limits,
            block=settings.block,
            shuffle=shuffle,
            length_groups=settings.length_groups,
        )

    def _least_padding_shapes(self, settings: PlanSettings) -> list[tuple[None, int]] | None:
        """From the first epoch's shares and every shard, so that all epochs have the same."""
        mixture, counts = self.dataset.mixture, np.zeros(len(EDGES))
        if mixture is None:
            return None
        for number in reversed(range(max(len(member.shard_rows) for member in mixture.members))):
            cells = self._catalog_for(
                number, settings.limits, settings.grouping, settings.seed
            ).cells
            shares, _ = mixture.sampling.shares(mixture.members, number, 1)
            # A corpus that joins in a later epoch needs a shape too.
            weights = (shares + 1e-9) / np.maximum(cells.all_rows, 1)
            counts += np.bincount(
                longer_bucket(cells.classes), weights[cells.corpus] * cells.sizes, len(EDGES)
            )
        if not counts.any():
            return None
        widths = settings.budget.padded(np.minimum(EDGES[counts > 0], max(settings.limits)))
        chosen = least_padding_widths(widths, counts[counts > 0], settings.shape_count)
        return [(None, width) for width in chosen]

    def plan(self, number: int, ledger: Ledger, settings: PlanSettings) -> tuple[Epoch, Ledger]:
        """The epoch with this number, and the ledger after it."""
        self.dataset.set_epoch(number)
        mixture = self.dataset.mixture
        stage = self.stage(settings, shuffle=mixture is not None)
        if mixture is None:
            rows = np.diff(self.dataset.offsets).tolist()
            quota = Quota(0, [0] * len(rows), rows)
        else:
            quota, ledger = mixture.next_epoch(mixture.ledger_before(number, ledger))
        kept = self._catalog
        catalog = self._catalog_for(
            quota.round_number, settings.limits, settings.grouping, ledger.seed
        )
        if not settings.skip_long_rows or (mixture is None and catalog is not kept):
            _report_long_rows(catalog, settings)
        record = EpochRecord(
            number,
            settings.seed,
            settings.grouping.value,
            quota.round_number,
            catalog.shard_names,
            catalog.fingerprints,
            quota.before,
            quota.after,
            [stage],
        )
        epoch = Epoch(catalog, record)
        if mixture is not None and not len(epoch.plan):
            raise InputError(
                f"epoch {number} is empty: all of its rows are longer than the limits of "
                f"{settings.limits} tokens; raise --max-tokens or the position limits"
            )
        return epoch, replace(ledger, epoch=number)

    def restore(self, record: EpochRecord, ledger: Ledger) -> Epoch:
        self.dataset.set_epoch(record.epoch)
        limits = record.stages[0].limits
        catalog = self._catalog_for(
            record.round_number, limits, Grouping(record.grouping), ledger.seed
        )
        then = dict(zip(record.shards, record.fingerprints))
        now = dict(zip(catalog.shard_names, catalog.fingerprints))
        changes = [
            *(f"{name} is gone" for name in then if name not in now),
            *(f"{name} is new" for name in now if name not in then),
            *(
                f"{name} has other rows or lengths (truncation and added tokens count too)"
                for name in now
                if then.get(name, now[name]) != now[name]
            ),
        ]
        if not changes and list(then) != list(now):
            changes = [f"the corpora were listed in another order: {', '.join(then)}"]
        raise_all(
            changes,
            f"the data changed in the middle of epoch {record.epoch}. Put it back, resume from the "
            "end of an epoch, or pass --reset-dataloader to start the data again",
        )
        return Epoch(catalog, record)

    def _catalog_for(
        self, round_number: int, limits: Limits, grouping: Grouping, seed: int
    ) -> Catalog:
        key = round_number, limits, grouping, seed
        if self._catalog is None or self._catalog.key != catalog_key(self.dataset, *key):
            self._catalog = None  # free the old one first
            self._catalog = Catalog(self.dataset, *key)
        return self._catalog


def _report_long_rows(catalog: Catalog, settings: PlanSettings) -> None:
    if (catalog.cells.usable_rows == catalog.cells.all_rows).all():
        return
    ids = catalog.ids_over_limit()
    lengths = tuple(int(side[0]) for side in catalog.dataset.lengths(ids[:1]))
    message = (
        f"{catalog.dataset.describe(ids[0])}: its lengths {lengths} are over the limits "
        f"{settings.limits}, which the position limits and --max-tokens set "
        f"({len(ids):,} such rows in all)"
    )
    if not settings.skip_long_rows:
        raise InputError(f"{message}; raise them, or pass --skip-invalid-size-inputs-valid-test")
    logger.warning(f"{message}; they are skipped")
