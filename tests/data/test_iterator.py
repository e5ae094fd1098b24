import logging
import pickle
import threading
from itertools import pairwise

import numpy as np
import pytest
import torch

from tests.corpus import SIZES
from tests.driving import (
    assert_same,
    cost,
    epoch_batches,
    ids_of,
    iterator_of,
    loaded_task,
    times_seen,
)

TEMPERATURE = ["--sampling-method", "temperature", "--sampling-temperature", 5]


def steps_of(task, ranks, **named):
    """For each step, the batch of each rank."""
    each = [epoch_batches(task, ranks=ranks, rank=rank, **named) for rank in range(ranks)]
    return list(zip(*each, strict=True))


@pytest.mark.parametrize("ranks", [1, 2, 3, 7, 64])
def test_ranks_take_turns_from_one_order(data, ranks):
    task = loaded_task(data, *TEMPERATURE, "--decoder-langtok")
    alone = epoch_batches(task)
    served = [batch for step in steps_of(task, ranks) for batch in step]
    for batch, expected in zip(served, alone):
        assert_same(batch, expected)
    assert len(served) - len(alone) == -len(alone) % ranks
    for filler in served[len(alone) :]:
        assert filler["filler"]
        assert task.target_dictionary.string(filler["target"]) == "__de__"
        assert filler["net_input"]["src_tokens"].tolist() == [[2]]


def test_validation_is_every_row_once_by_length_and_one_corpus_a_batch(data):
    task = loaded_task(data, *TEMPERATURE)
    task.load_dataset("valid")
    steps = steps_of(task, 4, split="valid", shuffle=False, max_tokens=100)
    batches = [batch for step in steps for batch in step]
    assert sorted(ids_of(batches)) == list(range(60))
    assert batches[-1] == {}
    batches = list(filter(None, batches))
    assert all(len(batch["corpus_id"].unique()) == 1 for batch in batches)
    widths = [cost(batch) // batch["nsentences"] for batch in batches]
    assert widths == sorted(widths)


def test_curriculum_is_the_same_rows_in_length_order(data):
    task = loaded_task(data, *TEMPERATURE)
    batches = epoch_batches(task, shuffle=False)
    widths = [cost(batch) // batch["nsentences"] for batch in batches]
    assert widths == sorted(widths)
    assert sorted(ids_of(batches)) == sorted(ids_of(epoch_batches(task)))


def test_seed_and_epoch_change_the_batches_and_the_moving_seed_does_not(data):
    def batches(task, epoch, **named):
        return {frozenset(batch["id"].tolist()) for batch in epoch_batches(task, epoch, **named)}

    task = loaded_task(data)
    first = batches(task, 1)
    assert batches(task, 1, seed=77) == first
    assert len(batches(task, 2) & first) < len(first) / 2
    assert len(batches(loaded_task(data, "--seed", 2), 1) & first) < len(first) / 2


@pytest.mark.parametrize(("workers", "buffer"), [(1, 0), (1, 10), (3, 1000)])
def test_workers_change_nothing_and_stop_when_dropped(data, workers, buffer):
    task = loaded_task(data, *TEMPERATURE)
    named = {"max_tokens": 64, "num_workers": workers, "data_buffer_size": buffer}
    expected = epoch_batches(task, max_tokens=64)
    for batch, other in zip(epoch_batches(task, **named), expected, strict=True):
        assert_same(batch, other)
    iterator_of(task, **named).next_epoch_itr().skip(3)
    readers = [each for each in threading.enumerate() if each.name.startswith("fairseq-ext")]
    assert readers
    iterator_of(task)
    for reader in readers:
        reader.join(10)
        assert not reader.is_alive()


def test_changing_a_batch_damages_no_other(data):
    task = loaded_task(data)
    expected, iterator = epoch_batches(task), iterator_of(task)
    iterator.first_batch["target"].zero_()
    for batch, other in zip(iterator.next_epoch_itr(), expected, strict=True):
        assert_same(batch, other)
        for tensor in [batch["id"], batch["target"], *batch["net_input"].values()]:
            tensor.zero_()


def test_batches_are_pinned_when_cuda_is_in_use(data, monkeypatch):
    pinned = set()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: -1)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.add(id(tensor)) or tensor)
    batches = epoch_batches(loaded_task(data), num_workers=1)
    assert {id(batch["net_input"]["src_tokens"]) for batch in batches} <= pinned


def test_one_iterator_runs_several_epochs(data):
    task = loaded_task(data, *TEMPERATURE)
    iterator = iterator_of(task)
    for epoch in (1, 2, 3):
        assert iterator.next_epoch_idx == epoch
        served = ids_of(iterator.next_epoch_itr())
        assert (iterator.epoch, iterator.end_of_epoch()) == (epoch, True)
        assert (
            served.tolist()
            == ids_of(epoch_batches(loaded_task(data, *TEMPERATURE), epoch)).tolist()
        )


def test_lengths_are_padded_to_their_multiple(data):
    batches = epoch_batches(loaded_task(data, "--required-seq-len-multiple", 8), max_tokens=100)
    assert len(ids_of(batches)) == sum(SIZES.values())
    for batch in batches:
        assert cost(batch) <= 100
        assert batch["target"].shape[1] % 8 == batch["net_input"]["src_tokens"].shape[1] % 8 == 0


def test_grouped_shuffling_gives_ranks_alike_lengths_and_keeps_the_tail(data):
    task = loaded_task(data)
    steps = steps_of(task, 4, grouped_shuffling=True, max_tokens=128)
    assert all((seen == 1).all() for seen in times_seen(task, [b for step in steps for b in step]))
    widths = [[cost(b) // b["nsentences"] for b in step if "filler" not in b] for step in steps]
    assert widths != sorted(widths)
    assert all(max(step) <= min(later) for step, later in pairwise(sorted(widths)))


def test_skip_remainder_drops_only_the_uneven_step(data):
    task = loaded_task(data)
    whole = len(epoch_batches(task))
    assert whole % 4
    steps = steps_of(task, 4, skip_remainder_batch=True)
    assert len(steps) == whole // 4
    assert not any("filler" in batch for step in steps for batch in step)
    (only,) = steps_of(task, whole + 1, skip_remainder_batch=True)
    assert len(ids_of(only)) == sum(SIZES.values())


@pytest.mark.parametrize(
    "flags", [["--one-direction-per-batch"], ["--sampling-method", "RoundRobin"]]
)
def test_one_direction_a_batch(data, flags):
    task = loaded_task(data, *flags)
    batches = epoch_batches(task)
    assert all(len(batch["corpus_id"].unique()) == 1 and cost(batch) <= 256 for batch in batches)
    drawn = [seen.sum() for seen in times_seen(task, batches)]
    assert drawn == ([290] * 3 if "RoundRobin" in flags else list(SIZES.values()))


def test_one_direction_on_all_ranks_in_a_step(data):
    task = loaded_task(data, "--one-direction-per-step")
    steps = steps_of(task, 3)
    assert all(len(torch.cat([b["corpus_id"] for b in step]).unique()) == 1 for step in steps)
    assert all((seen == 1).all() for seen in times_seen(task, [b for step in steps for b in step]))


def test_logs_the_mix_once_and_real_shares_each_epoch(data, caplog):
    task = loaded_task(data, "--max-source-positions", 20)
    with caplog.at_level(logging.INFO):
        batches = epoch_batches(task)
        epoch_batches(task, 2)
    tables = [r.message.splitlines() for r in caplog.records if "main:en-de" in r.message]
    assert ["filtered" in table[1] for table in tables] == [True, False, False]
    kept = times_seen(task, batches)[0].sum()
    share = f"{kept / len(ids_of(batches)):.2%}"
    assert tables[0][3].split() == ["main:en-de", "400", str(400 - kept), share, "1.00"]
    tokens = np.zeros(3)
    for batch in batches:
        lengths = batch["net_input"]["src_lengths"] + (batch["target"] != 1).sum(dim=1)
        np.add.at(tokens, batch["corpus_id"].numpy(), lengths.numpy())
    assert tables[1][3].split() == [
        "main:en-de",
        str(kept),
        share,
        f"{tokens[0] / tokens.sum():.2%}",
    ]


def test_a_split_loads_twice_and_pickles_as_paths(data):
    task = loaded_task(data)
    task.load_dataset("train", combine=True)
    saved = pickle.dumps(task.dataset("train"))
    assert len(saved) < 3000
    assert_same(dict(pickle.loads(saved)[420]), dict(task.dataset("train")[420]))
