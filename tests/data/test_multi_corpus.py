import copy
from collections import Counter, OrderedDict

import numpy as np
import pytest
import torch
from fairseq import data as stock_data
from fairseq.data import (
    BaseWrapperDataset,
    ConcatDataset,
    Dictionary,
    FairseqDataset,
    FairseqIterableDataset,
    LanguagePairDataset,
)
from fairseq.data.multi_corpus_dataset import MultiCorpusDataset as StockMix
from fairseq.tasks import FairseqTask

from fairseq_ext.data import MultiCorpusDataset
from fairseq_ext.errors import InputError
from tests.corpus import sentences, write_text_corpus
from tests.driving import assert_same, iterator_of, make_task


class Numbers(FairseqDataset):
    """Knows nothing in bulk, and counts how often it is asked."""

    def __init__(self, name, rows):
        self.name, self.epochs, self.asked = name, [], 0
        self.items = [{"row": row, "name": name} for row in range(rows)]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        return self.items[row]

    def num_tokens(self, row):
        self.asked += 1
        return 1 + row % 9

    def size(self, row):
        return 1 + row % 9

    def set_epoch(self, epoch):
        self.epochs.append(epoch)

    def collater(self, samples):
        return {"by": self.name, "rows": [(item["name"], item["row"]) for item in samples]}


class Tensors(Numbers):
    def __getitem__(self, row):
        return torch.tensor(row)

    def collater(self, samples):
        return {
            "by": self.name,
            "rows": [(self.name, row) for row in torch.stack(samples).tolist()],
        }


def pairs(rows, **options):
    random = np.random.default_rng(rows)
    sides = [
        list(map(torch.from_numpy, sentences(random.integers(1, 20, rows), random))) for _ in "st"
    ]
    source, target = ([side, np.array(list(map(len, side))), Dictionary()] for side in sides)
    return LanguagePairDataset(*source, *target, **options)


def numbers_mix(weights=(0.7, 0.2, 0.1), **options):
    children = OrderedDict((name, Numbers(name, rows)) for name, rows in zip("abc", (50, 130, 20)))
    return MultiCorpusDataset(children, weights, 1, **options)


@pytest.fixture(params=["fairseq's iterator", "our plan"])
def serve(request, data):
    """An epoch's batches over all ranks."""

    def batches(mix, epoch=1, ranks=1, workers=0):
        task = FairseqTask(None) if request.param != "our plan" else make_task(data)
        named = {"num_shards": ranks, "epoch": epoch, "num_workers": workers}
        each = [
            task.get_batch_iterator(mix, 40, None, 100, shard_id=rank, **named)
            for rank in range(ranks)
        ]
        return [
            batch
            for rank in each
            for batch in rank.next_epoch_itr()
            if batch and "filler" not in batch
        ]

    return batches


def rows_of(batches):
    return Counter(row for batch in batches for row in batch["rows"])


def shares_of(batches):
    return Counter(name for name, _ in rows_of(batches).elements())


def test_workers_serve_a_child_that_does_not_pickle(serve):
    child = Numbers("a", 50)
    child.transform = lambda item: item
    mix = MultiCorpusDataset(OrderedDict(a=child), [1.0], 1)
    assert shares_of(serve(mix, workers=1)) == {"a": 50}


@pytest.mark.parametrize("options", [{}, {"sort_indices": True}, {"batch_sample": True}], ids=str)
def test_equals_the_original_where_that_is_right(options):
    children = OrderedDict(a=pairs(40), skipped=pairs(9), b=pairs(24), c=pairs(64))
    ours, stock = (
        kind(children, [0.5, 0, 0.25, 0.25], 1, **options)
        for kind in (MultiCorpusDataset, StockMix)
    )
    stock.set_epoch(1)
    assert len(ours) == len(stock) == 128
    for name in [
        "dataset_offsets",
        "num_instances_per_dataset",
        "supports_prefetch",
        "supports_fetch_outside_dataloader",
        "can_reuse_epoch_itr_across_epochs",
    ]:
        assert getattr(ours, name) == getattr(stock, name)
    for row in range(128):
        assert_same(ours[row], stock[row])
        assert (ours.size(row), ours.num_tokens(row)) == (stock.size(row), stock.num_tokens(row))
    rows = ours.ordered_indices()
    for drawn in (rows, stock.ordered_indices()):
        assert np.histogram(drawn, [0, 40, 64, 128])[0].tolist() == [64, 32, 32]
    assert (np.diff(ours.num_tokens_vec(rows)) >= 0).all() == ("sort_indices" in options)
    assert (
        ours.filter_indices_by_size(rows, (15, 12))[1]
        == stock.filter_indices_by_size(rows, (15, 12))[1]
    )
    for batch, other in zip(
        *(mix.batch_by_size(rows, 99, 9, 4) for mix in (ours, stock)), strict=True
    ):
        assert batch.tolist() == other.tolist()
        assert_same(*(mix.collater([mix[row] for row in batch]) for mix in (ours, stock)))


def test_shares_are_exact_and_rows_are_seen_k_or_k_plus_1_times(serve):
    mix, seen = numbers_mix(), Counter()
    for epoch in range(1, 6):
        batches = serve(mix, epoch)
        assert shares_of(batches) == {"a": 140, "b": 40, "c": 20}
        seen += rows_of(batches)
        for name, child in mix.datasets.items():
            assert np.ptp([seen[name, row] for row in range(len(child))]) <= 1
            assert child.epochs[-1] == epoch
    assert all(child.asked == len(child) for child in mix.dataset_list)
    assert all("full_id" not in item for child in mix.dataset_list for item in child.items)


def test_batch_sample_loses_no_row_across_ranks(serve):
    expected = rows_of(serve(numbers_mix(batch_sample=True)))
    assert rows_of(serve(numbers_mix(batch_sample=True), ranks=3, workers=1)) == expected
    orders = []
    for rank in (0, 1, None):
        mix = numbers_mix(batch_sample=True, distributed_rank=rank)
        orders.append([batch.tolist() for batch in mix.batch_by_size(mix.ordered_indices(), 40)])
    assert orders[0] == orders[1] != orders[2]


def test_batch_sample_takes_any_types_and_uses_each_collater(serve):
    children = {"a": Numbers("a", 30), "t": Tensors("t", 20)}
    batches = serve(MultiCorpusDataset(children, [1, 1], 1, batch_sample=True))
    assert all({name for name, _ in batch["rows"]} == {batch["by"]} for batch in batches)
    assert shares_of(batches) == {"a": 25, "t": 25}


@pytest.mark.parametrize("inner_kind", [MultiCorpusDataset, StockMix])
def test_a_mix_in_a_mix_keeps_its_own_shares(serve, inner_kind):
    second = (Tensors if inner_kind is MultiCorpusDataset else Numbers)("t", 30)
    inner = inner_kind(
        OrderedDict(a=Numbers("a", 10), t=second), [0.75, 0.25], 1, batch_sample=True
    )
    batches = serve(MultiCorpusDataset({"x": Numbers("x", 40), "inner": inner}, [1, 1], 1), 2)
    assert shares_of(batches) == {"x": 40, "a": 30, "t": 10}
    assert all({name for name, _ in batch["rows"]} == {batch["by"]} for batch in batches)
    assert inner.datasets["t"].epochs[-1] == 2


def test_a_child_that_changes_with_the_epoch_is_asked_again(serve):
    class Growing(Numbers):
        can_reuse_epoch_itr_across_epochs = False

        def num_tokens(self, row):
            return 10 * self.epochs[-1]

    steady = Numbers("a", 40)
    mix = MultiCorpusDataset({"a": steady, "g": Growing("g", 40)}, [1, 1], 1, batch_sample=True)
    for epoch in (1, 2, 4):
        assert {len(b["rows"]) for b in serve(mix, epoch) if b["by"] == "g"} == {4 // epoch}
    assert steady.asked == 40


def test_bulk_lengths_are_not_trusted_over_a_subclass():
    class Summing(LanguagePairDataset):
        def num_tokens(self, row):
            return sum(self.size(row))

    child = copy.copy(pairs(30))
    child.__class__ = Summing
    mix = MultiCorpusDataset({"a": child}, [1], 1)
    assert mix.num_tokens_vec(np.arange(30)).tolist() == child.sizes.sum(axis=1).tolist()


def test_a_last_weight_of_zero_and_an_empty_unweighted_corpus():
    mix = MultiCorpusDataset(
        {"e": Numbers("e", 0), "a": Numbers("a", 5), "z": Numbers("z", 3)}, [0, 2, 0], 1
    )
    assert sorted(mix.ordered_indices()) == list(range(5))
    assert [mix[row]["name"] for row in range(5)] == ["a"] * 5


class Stream(FairseqIterableDataset):
    pass


@pytest.mark.parametrize(
    ("children", "weights", "message"),
    [
        ({"a": Numbers("a", 1)}, [1, 1], "1 datasets have 2 weights"),
        ({"a": Numbers("a", 1)}, [-1], "the weight of a: expected a number"),
        ({"a": Numbers("a", 1)}, [0], "no dataset has a weight"),
        ({"a": Numbers("a", 1), "b": Numbers("b", 0)}, [1, 1], "b has a weight, but no rows"),
        (
            {n: ConcatDataset([pairs(3, tgt_lang_id=i)]) for i, n in enumerate("ab")},
            [1, 1],
            "tgt_lang_id differs",
        ),
        ({n: BaseWrapperDataset(numbers_mix()) for n in "ab"}, [1, 1], "each wraps a mix"),
        ({"a": Stream()}, [1], "a is a FairseqIterableDataset"),
        ({"a": [1, 2]}, [1], "a is a list"),
        ({"a": Numbers("a", 1), "b": Tensors("b", 1)}, [1, 1], "a and b cannot share a batch"),
        ({"a": pairs(3), "b": pairs(3, left_pad_source=False)}, [1, 1], "left_pad_source differs"),
    ],
)
def test_bad_mixes(children, weights, message):
    with pytest.raises(InputError, match=message):
        MultiCorpusDataset(children, weights, 1)


def test_an_error_names_its_corpus():
    mix = numbers_mix()
    mix.datasets["b"].items[0] = {}
    with pytest.raises(KeyError, match="Error from b dataset"):
        mix.collater([mix[50]])
    del mix.datasets["c"].items[:]
    with pytest.raises(IndexError, match="Error from c dataset"):
        mix[199]


def test_resumes_through_our_plan_on_other_ranks(data):
    task = make_task(data)
    task.datasets["train"] = numbers_mix()
    expected = rows_of(iterator_of(task, max_tokens=40).next_epoch_itr())
    iterator = iterator_of(task, max_tokens=40)
    served = iterator.next_epoch_itr()
    batches, state = [next(served) for _ in range(5)], iterator.state_dict()
    for rank in range(4):
        iterator = iterator_of(task, ranks=4, rank=rank, max_tokens=25)
        iterator.load_state_dict(copy.deepcopy(state))
        batches += [batch for batch in iterator.next_epoch_itr() if "filler" not in batch]
    assert rows_of(batches) == expected


def test_a_wrapped_mix_and_a_subclass_keep_their_own_collaters(serve):
    class Marking(MultiCorpusDataset):
        def collater(self, samples):
            return {**super().collater(samples), "marked": True}

    children = {
        "wrapped": BaseWrapperDataset(numbers_mix(batch_sample=True)),
        "subclass": Marking(
            {"t": Tensors("t", 9), "n": Numbers("n", 9)}, [1, 1], 1, batch_sample=True
        ),
    }
    mix = MultiCorpusDataset(children, [1, 1], 1, batch_sample=True)
    for row in range(len(mix)):
        batch = mix.collater([mix[row]])
        assert (batch["by"], "marked" in batch) == (batch["rows"][0][0], row >= 200)
    assert sum(rows_of(serve(mix)).values()) == 218


def test_rows_of_two_inner_mixes_share_batches(serve):
    mix = MultiCorpusDataset({"x": numbers_mix(), "y": numbers_mix([0, 0, 1])}, [1, 1], 1)
    assert shares_of(serve(mix)) == {"a": 77, "b": 22, "c": 121}


def test_a_subclasss_own_num_tokens_bounds_batches(serve):
    class Doubling(MultiCorpusDataset):
        def num_tokens(self, index):
            return 2 * super().num_tokens(index)

    for batch in serve(Doubling({"a": Numbers("a", 50)}, [1], 1)):
        assert len(batch["rows"]) * 2 * max(1 + row % 9 for _, row in batch["rows"]) <= 40


def test_fairseqs_wrappers_as_children(serve, tmp_path):
    file = stock_data.data_utils.load_indexed_dataset(f"{write_text_corpus(tmp_path, 30)}/train")
    tokens = stock_data.RightPadDataset(stock_data.PrependTokenDataset(file, 0), 1)
    fields = {"id": stock_data.IdDataset(), "tokens": tokens}
    children = {
        "nested": stock_data.NestedDictionaryDataset(fields, sizes=[tokens.sizes, tokens.sizes]),
        "upsampled": ConcatDataset([pairs(10), pairs(10)], [2, 1]),
    }
    batches = serve(MultiCorpusDataset(children, [1, 1], 1, batch_sample=True), 2)
    assert sum(len(batch["id"]) for batch in batches) == 60
