"""What every dataset of ours promises to fairseq's own iterator. Add each new one to `BUILDERS`."""

import pickle

import numpy as np
import pytest
import torch
from fairseq.data import FairseqDataset
from fairseq.tasks import FairseqTask

from fairseq_ext.data import ExtractedFeaturesDataset, MultiCorpusDataset
from fairseq_ext.data.base import one_batch
from fairseq_ext.data.dictionaries import load_dictionary
from fairseq_ext.errors import InputError
from tests.corpus import write_corpus, write_features, write_rows, write_text_corpus
from tests.driving import assert_same, loaded_task


def translation(folder, rows):
    write_corpus(folder, {"en-de": rows, "en-fr": 30})
    write_rows(folder / "train.align.en-de", [[0, 0]] * rows, vocabulary=None)
    flags = [
        "--encoder-langtok",
        "tgt",
        "--decoder-langtok",
        "--load-alignments",
        "--enable-lang-ids",
    ]
    return loaded_task(folder, *flags, pairs="de-en,en-fr").dataset("train")


def token_blocks(folder, rows):
    flags = ["--tokens-per-sample", 24, "--sample-break-mode", "complete"]
    task = loaded_task(write_text_corpus(folder, rows), *flags, task="multi_corpus", pairs=None)
    return task.dataset("train")


def mix(folder, rows):
    children = {name: token_blocks(folder / name, rows) for name in "ab"}
    return MultiCorpusDataset(children, list(map(len, children.values())), seed=1)


def features(folder, rows):
    dictionary = load_dictionary(write_features(folder, rows=rows) / "dict.ltr.txt")
    return ExtractedFeaturesDataset(
        folder, "train", 3, None, "ltr", dictionary, aux_target_postfix="km"
    )


BUILDERS = [translation, token_blocks, mix, features]


@pytest.fixture(params=BUILDERS)
def build(request):
    return request.param


@pytest.fixture
def dataset(build, tmp_path):
    return build(tmp_path, 150)


def test_bulk_and_single_sizes_agree(dataset):
    rows = np.arange(len(dataset), dtype=np.int32)
    assert isinstance(dataset, FairseqDataset)
    assert dataset.num_tokens_vec(rows).tolist() == [dataset.num_tokens(row) for row in rows]
    assert dataset.sizes.tolist() == np.array([dataset.size(row) for row in rows]).tolist()
    assert dataset.attr("nothing", 0) is None
    dataset.prefetch(rows)
    for index in (-1, len(dataset)):
        with pytest.raises(IndexError):
            dataset[index]
        with pytest.raises(IndexError):
            dataset.num_tokens_vec([index])


@pytest.mark.parametrize(
    "limit", [12, np.int64(12), 12.0, (12, 12), [12, 12], {"a": 12, "b": (30, 40)}], ids=repr
)
def test_size_limits_in_every_form(dataset, limit):
    rows = np.arange(len(dataset), dtype=np.int32)
    kept, dropped = dataset.filter_indices_by_size(rows, limit)
    assert dropped == [row for row in rows if np.max(dataset.size(row)) > 12] != []
    assert sorted([*kept, *dropped]) == rows.tolist()


def test_open_and_bad_limits(dataset):
    rows = np.arange(len(dataset))
    assert dataset.filter_indices_by_size(rows, None)[1] == []
    expected = [row for row in rows if np.ravel(dataset.size(row))[0] > 9]
    assert dataset.filter_indices_by_size(rows, (9, None))[1] == expected
    with pytest.raises(InputError, match="must be numbers"):
        dataset.filter_indices_by_size(rows, "12")
    with pytest.raises(InputError, match="filter the rows by size first"):
        dataset.batch_by_size(rows, max_tokens=5)


@pytest.mark.parametrize(
    "shapes", [None, [(None, 8), (5, 20), (99, 64)], [(None, 64), (2, 500)]], ids=str
)
def test_batches_keep_every_limit(dataset, shapes):
    dataset.get_batch_shapes = lambda: shapes
    rows = dataset.ordered_indices().astype(np.int32)
    batches = dataset.batch_by_size(rows, 200, 14, 4)
    assert sorted(np.concatenate(batches)) == list(range(len(dataset)))
    for batch in batches:
        width = dataset.num_tokens_vec(batch).max()
        assert len(batch) <= 14
        assert len(batch) * width <= 200
        if shapes:
            tallest, shape_width = next(shape for shape in shapes if shape[1] >= width)
            assert len(batch) <= min(tallest or 99, 200 // shape_width)
    uneven = [batch for batch in batches if len(batch) > 4 and len(batch) % 4]
    assert len(uneven) <= len(shapes or [])


def test_fairseqs_iterator_serves_every_row_each_epoch(dataset):
    task = FairseqTask(None)
    for epoch in (1, 2):
        iterator = task.get_batch_iterator(
            dataset, 200, max_positions=100, epoch=epoch, disable_iterator_cache=True
        )
        assert sum(len(batch["id"]) for batch in iterator.next_epoch_itr()) == len(dataset)
    assert not dataset.collater([])


def test_items_collate_to_what_is_read_in_bulk_and_are_private(dataset):
    rows = [len(dataset) - 1, 3, 0, 17, len(dataset) - 9]
    expected = dataset.collater([dataset[row] for row in rows])
    if dataset.reads_in_bulk:
        (batch,) = dataset.read(one_batch(rows))
        assert set(batch) - set(expected) <= {"corpus_id"}
        assert_same({key: batch[key] for key in expected}, expected)
    items = [dataset[row] for row in rows]
    for item in items:
        for value in filter(torch.is_tensor, item.values()):
            value.fill_(5)
    with pytest.raises(AssertionError):
        assert_same(dataset.collater(items), expected)
    assert_same(dataset.collater([dataset[row] for row in rows]), expected)


def test_pickles_paths_and_never_arrays(build, tmp_path):
    small, large = build(tmp_path / "small", 150), build(tmp_path / "large", 3000)
    for dataset in (small, large):
        dataset.batch_by_size(dataset.ordered_indices(), 200)
    assert len(pickle.dumps(large)) < len(pickle.dumps(small)) + 50


def test_spawned_workers_read_the_same(dataset):
    batches = [[0, 5], [len(dataset) - 1]]
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_sampler=batches,
        collate_fn=dataset.collater,
        num_workers=1,
        multiprocessing_context="spawn",
    )
    for batch, rows in zip(loader, batches, strict=True):
        assert_same(batch, dataset.collater([dataset[row] for row in rows]))
