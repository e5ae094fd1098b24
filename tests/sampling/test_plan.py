"""Seeded properties of the plan, on lengths alone."""

import numpy as np
import pytest

from fairseq_ext.sampling.apportion import apportion
from fairseq_ext.sampling.cells import Cells
from fairseq_ext.sampling.hashing import key_of, subkeys
from fairseq_ext.sampling.layout import Budget
from fairseq_ext.sampling.length_classes import EDGES, TOO_LONG, classify
from fairseq_ext.sampling.length_index import CHUNK, LengthIndex, build_length_index
from fairseq_ext.sampling.plan import EpochPlan
from fairseq_ext.sampling.sequence import Draws


def index_of(lengths, limits):
    return build_length_index(len(lengths.T), lambda start, stop: lengths[:, start:stop], limits)


def cells_of(indexes, grouped=False):
    numbers = np.arange(len(indexes))
    return Cells(indexes, numbers * grouped, subkeys(key_of(0), numbers))


@pytest.mark.parametrize("length_group_count", [1, 3, 8])
@pytest.mark.parametrize("seed", range(40))
def test_coverage_and_budgets_hold_for_any_mix(seed, length_group_count):
    random = np.random.default_rng(seed)
    median = random.choice([3, 20, 200])
    corpora = [
        random.lognormal(np.log(median), 0.8, (2, rows)).astype(int) + 1
        for rows in random.choice([0, 1, 2, 17, 300, 1500], random.integers(1, 6))
    ]
    budget = Budget(
        max_tokens=[None, 100, 999, 4096][seed % 4],
        max_rows=[7, None, 64][seed % 3] or (None if seed % 4 else 5),
        row_multiple=random.choice([1, 8]),
        length_multiple=random.choice([1, 8]),
    )
    limits = tuple(min(int(limit), budget.longest) for limit in random.choice([30, 333, 1024], 2))
    grouped, block = seed % 2, int(random.integers(1, 4))
    indexes = [index_of(lengths, limits) for lengths in corpora]
    cells = cells_of(indexes, grouped)
    seen = [np.zeros(len(lengths.T), dtype=int) for lengths in corpora]
    totals = [0] * len(corpora)
    for epoch in range(4):
        before = cells.draws(totals)
        totals = [t + int(len(s) * random.choice([0, 0.1, 1, 2.7])) for t, s in zip(totals, seen)]
        after = cells.draws(totals)
        draws = Draws(cells, before, after, max(limits), key_of(epoch), length_group_count > 1)
        plan = EpochPlan(draws, budget, block, key_of(seed, epoch), length_group_count)
        chosen = plan.select(np.arange(len(plan)))
        for stop, group_sizes, group in zip(
            np.cumsum(chosen.sizes), chosen.length_group_sizes, chosen.groups
        ):
            size = group_sizes.sum()
            batch = list(zip(chosen.corpus[stop - size : stop], chosen.slots[stop - size : stop]))
            rows = [(corpus, indexes[corpus].order[slot]) for corpus, slot in batch]
            lengths = np.array([corpora[corpus][:, row].max() for corpus, row in rows], dtype=int)
            token_count = sum(
                len(part) * budget.padded(part.max(initial=0))
                for part in np.split(lengths, np.cumsum(group_sizes)[:-1])
            )
            assert token_count <= (budget.max_tokens or np.inf)
            assert size <= (budget.max_rows or np.inf)
            assert size < budget.row_multiple or size % budget.row_multiple == 0
            assert not grouped or all(corpus == group for corpus, _ in rows)
            for corpus, row in rows:
                seen[corpus][row] += 1
        assert (np.ptp(chosen.groups.reshape(-1, block), axis=1) == 0).all()
        for counts, lengths, total in zip(seen, corpora, totals):
            fits = (limits >= lengths.T).all(axis=1)
            assert not counts[~fits].any()
            if fits.any():
                assert np.ptp(counts[fits]) <= 1
                assert counts.sum() == total * fits.sum() // len(fits)


@pytest.mark.parametrize("row_multiple", [1, 8])
@pytest.mark.parametrize("median_length", [6, 25, 90])
def test_length_groups_fill_batches_with_short_and_long_rows(median_length, row_multiple):
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(median_length), 0.6, (1, 30_000)).astype(int) + 1
    index = index_of(lengths, (1024,))
    cells = cells_of([index])
    draws = Draws(cells, cells.draws([0]), cells.draws([30_000]), 1024, key_of(1), True)
    budget = Budget(4096, row_multiple=row_multiple)
    plan = EpochPlan(draws, budget, 1, key_of(2), 8)
    assert len(plan) <= 1.03 * len(EpochPlan(draws, budget, 1, key_of(2)))
    chosen = plan.select(np.arange(len(plan)))
    batches = np.split(lengths[0, index.order[chosen.slots]], np.cumsum(chosen.sizes)[:-1])
    assert np.mean([batch.max() > 2 * batch.min() for batch in batches]) > 0.95


def test_a_cell_never_gives_a_draw_back():
    lengths = np.random.default_rng(0).integers(1, 12, (2, 200))
    cells = cells_of([index_of(lengths, (99, 99))])
    steps = np.diff([cells.draws([total]) for total in range(450)], axis=0)
    assert steps.min() == 0
    assert (steps.sum(axis=1) == 1).all()


def test_index_equals_a_stable_sort_across_chunks():
    lengths = np.random.default_rng(0).integers(1, 1500, (2, 2 * CHUNK + 77))
    index = index_of(lengths, (1000, 1200))
    assert (index.order == np.argsort(classify(lengths, (1000, 1200)), kind="stable")).all()
    over = np.flatnonzero((lengths[0] > 1000) | (lengths[1] > 1200))
    assert index.rows_over_limit().tolist() == over.tolist()


def test_buckets_bound_their_lengths():
    lengths = np.concatenate([EDGES, EDGES[:-1] + 1])
    buckets = classify([lengths], (2**40,)) >> 8
    assert buckets.max() < TOO_LONG
    assert (buckets == np.searchsorted(EDGES, lengths)).all()


def test_a_tiny_share_gets_its_draws_in_time():
    shares, credit, given = np.array([0.7, 0.0, 0.2999, 0.0001]), np.zeros(4), np.zeros(4)
    for _ in range(1000):
        counts, credit = apportion(100, shares, credit)
        assert counts.sum() == 100
        given += counts
    assert given.tolist() == [70_000, 0, 29_990, 10]


def test_ten_billion_rows_overflow_nothing():
    classes = classify(np.mgrid[1:90, 1:90].reshape(2, -1), (99, 99))
    classes = np.unique(classes)
    sizes = [6 * 10**9, 3 * 10**9, 10**9]
    indexes = []
    for rows in sizes:
        counts = np.full(len(classes), rows // 4 // len(classes))
        counts[500] += rows - counts.sum()  # in the first corpus, one cell is past 2**32 too
        indexes.append(LengthIndex(np.zeros(0), classes, counts, 0))
    cells = cells_of(indexes)
    before = [rows * 1000 + 12345 for rows in sizes]
    after = [start + count for start, count in zip(before, [5 * 10**9 + 1, 4 * 10**9, 10**9 - 1])]
    draws = Draws(cells, cells.draws(before), cells.draws(after), 99, key_of(1))
    assert draws.rows_and_tokens()[0].tolist() == [5 * 10**9 + 1, 4 * 10**9, 10**9 - 1]

    plan = EpochPlan(draws, Budget(4096), 1, key_of(2))
    start, size = plan.layout.spans(np.array([len(plan) - 1]))
    assert start + size == 10**10
    chosen = plan.select(np.arange(len(plan) - 300, len(plan)))
    assert chosen.slots.min() >= 0
    assert chosen.slots.max() > 2**32
    assert (chosen.slots < np.array(sizes)[chosen.corpus]).all()
    assert np.bincount(chosen.corpus) / len(chosen.corpus) == pytest.approx(
        [0.5, 0.4, 0.1], abs=0.02
    )
    of_first = chosen.slots[chosen.corpus == 0]
    assert len(set(of_first)) == len(of_first)
