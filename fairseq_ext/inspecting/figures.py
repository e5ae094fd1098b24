"""Counts what an epoch holds, row by row, in bounded memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairseq_ext.data.base import Window
from fairseq_ext.data.epoch import Epoch
from fairseq_ext.data.iterator import PlanIterator
from fairseq_ext.data.serving import Serving
from fairseq_ext.sampling.arrays import Array, piece_of
from fairseq_ext.sampling.length_classes import EDGES

ROWS_AT_ONCE = 2**16


@dataclass(frozen=True)
class CorpusFigures:
    """Tokens are those of all sides, with the ones that are added."""

    name: str
    rows: int
    tokens: int
    filtered: dict[str, int]  # by cause
    rows_drawn: int
    tokens_drawn: int
    row_share: float
    token_share: float
    passes: float


@dataclass(frozen=True)
class Figures:
    epoch: int
    batches: int
    length_groups: int  # in each batch
    skipped_batches: int  # by --skip-remainder-batch
    world_size: int
    update_freq: int
    updates: int
    padding: float  # its share of all cells
    limits: tuple[int, ...]
    corpora: list[CorpusFigures]
    length_counts: Array  # the epoch's rows in each length bucket, for each side


def figures_of(iterator: PlanIterator) -> Figures:
    epoch, serving = iterator.current, iterator.serving
    dataset, cells = epoch.catalog.dataset, epoch.catalog.cells
    update_freq, cursor = serving.update_freq(iterator.epoch), epoch.stage.cursor
    in_update, updates_left = serving.world_size * update_freq, iterator.updates_from(cursor)
    # A resume with other settings has left stages behind, each up to its cursor.
    done = [stage.cursor for stage in epoch.record.stages]
    served = np.minimum(
        [*done[:-1], cursor + updates_left * in_update], list(map(len, epoch.plans))
    )

    drawn, tokens = np.zeros((2, len(dataset.names)), dtype=np.int64)
    length_counts = np.zeros((dataset.sides, len(EDGES)), dtype=np.int64)
    all_cells = 0
    for window, heights in _windows(epoch, serving, served.tolist()):
        corpus = piece_of(dataset.offsets, window.ids)
        drawn += np.bincount(corpus, minlength=len(drawn))
        for side, lengths in enumerate(dataset.lengths_in_epoch(window.ids, iterator.epoch)):
            tokens += np.bincount(corpus, lengths, len(tokens)).astype(np.int64)
            length_counts[side] += np.bincount(
                np.searchsorted(EDGES, lengths), minlength=len(EDGES)
            )
            all_cells += int(window.padding(lengths).widths @ heights)
    corpora = [
        CorpusFigures(
            name,
            int(cells.all_rows[number]) + sum(len(rows) for _, rows in dataset.left_out(number)),
            _stored_tokens(epoch, number),
            _filtered(epoch, number),
            int(drawn[number]),
            int(tokens[number]),
            float(drawn[number] / drawn.sum()),
            float(tokens[number] / tokens.sum()),
            float(drawn[number] / max(cells.usable_rows[number], 1)),
        )
        for number, name in enumerate(_names(epoch))
    ]
    return Figures(
        iterator.epoch,
        int(served.sum()),
        epoch.plan.length_group_count,
        len(epoch.plan) - int(served[-1]),
        serving.world_size,
        update_freq,
        -(-sum(done) // in_update) + updates_left,
        float(1 - tokens.sum() / all_cells),
        epoch.stage.limits,
        corpora,
        length_counts,
    )


def _windows(whole: Epoch, serving: Serving, served: list[int]) -> Iterator[tuple[Window, Array]]:
    """So many batches of each stage, and their heights with blank rows."""
    rows = int(whole.draws.rows_and_tokens()[0].sum())
    for number, count in enumerate(served, start=1):
        stages = whole.record.stages[:number]
        epoch = Epoch(whole.catalog, replace(whole.record, stages=stages))
        step = max(ROWS_AT_ONCE * len(epoch.plan) // rows, 1)
        for first in range(0, count, step):
            chosen = epoch.plan.select(np.arange(first, min(first + step, count)))
            window = serving.window(epoch, chosen)
            if len(window.ids):
                fixed = window.widths
                yield window, window.sizes if fixed is None else stages[-1].budget.rows(fixed)


def _names(epoch: Epoch) -> list[str]:
    """With their shards' numbers, if there are shards."""
    dataset = epoch.catalog.dataset
    members = dataset.mixture.members if dataset.mixture else ()
    sharded = any(len(member.shard_rows) > 1 for member in members)
    return epoch.catalog.shard_names if sharded else dataset.names


def _stored_tokens(epoch: Epoch, corpus: int) -> int:
    dataset = epoch.catalog.dataset
    start, stop = dataset.offsets[corpus : corpus + 2].tolist()
    pieces = (
        np.arange(at, min(at + ROWS_AT_ONCE, stop)) for at in range(start, stop, ROWS_AT_ONCE)
    )
    return sum(int(rows.sum()) for _, rows in dataset.left_out(corpus)) + sum(
        int(side.sum())
        for ids in pieces
        for side in dataset.lengths_in_epoch(ids, epoch.record.epoch)
    )


def _filtered(epoch: Epoch, corpus: int) -> dict[str, int]:
    """Each row counts under its first cause."""
    dataset, counts = epoch.catalog.dataset, Counter[str]()
    for cause, rows in dataset.left_out(corpus):
        counts[cause] += len(rows)
    ids = epoch.catalog.indexes[corpus].rows_over_limit() + dataset.offsets[corpus]
    causes = ["too long"] if dataset.sides == 1 else ["source too long", "target too long"]
    left = np.ones(len(ids), dtype=bool)
    for cause, lengths, limit in zip(
        causes, dataset.lengths(ids) if len(ids) else (), epoch.record.stages[0].limits
    ):
        counts[cause] += int(np.count_nonzero(left & (lengths > limit)))
        left &= lengths <= limit
    counts["empty side"] = int(np.count_nonzero(left))
    return dict(+counts)
