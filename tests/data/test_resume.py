import io
import json
import logging
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from fairseq_ext.data.translation import TranslationDataset
from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import starts_of
from tests.corpus import write_corpus, write_dictionary, write_pair, write_rows
from tests.driving import cost, epoch_batches, ids_of, iterator_of, loaded_task, times_seen

TEMPERATURE = ["--sampling-method", "temperature", "--sampling-temperature", 3]
STORED = Path(__file__).parent.parent / "stored"


def saved(iterator):
    """The state, as it comes back from a checkpoint under safe loading."""
    file = io.BytesIO()
    torch.save(iterator.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def resumed(task, state, **named):
    task.load_dataset("train", combine=True)
    iterator = iterator_of(task, state["epoch"], **named)
    iterator.load_state_dict(state)
    return iterator


def run_on(task, iterator, last_epoch, **named):
    """Each batch up to the end of `last_epoch`, with the iterator that served it."""
    while iterator.next_epoch_idx <= last_epoch:
        for batch in iterator.next_epoch_itr():
            yield batch["target"].tolist(), iterator
        iterator = iterator_of(task, iterator.next_epoch_idx, **named)


def take_steps(task, state, steps, ranks=1, **named):
    """All ranks' batches for some steps, and the state after them."""
    batches = []
    for rank in reversed(range(ranks)):
        iterator = resumed(task, state, ranks=ranks, rank=rank, **named)
        assert iterator.epoch == state["epoch"]
        served = iterator.next_epoch_itr()
        assert served.n == 0
        batches += [next(served) for _ in range(len(served) if steps is None else steps)]
    return batches, saved(iterator)


@pytest.mark.parametrize(
    "flags", [[], ["--virtual-epoch-size", 50], ["--one-direction-per-batch"]], ids=str
)
def test_restores_at_every_step_across_epochs_and_shards(tmp_path, flags):
    write_corpus(tmp_path / "a", {"en-de": 60, "en-fr": 25, "cs-en": 8})
    write_corpus(tmp_path / "b", {"en-de": 45, "fr-en": 31})
    write_corpus(tmp_path / "c", {"en-de": 52})
    task = loaded_task(":".join(str(tmp_path / name) for name in "abc"), *TEMPERATURE, *flags)
    run = [(batch, saved(iterator)) for batch, iterator in run_on(task, iterator_of(task), 5)]
    for step, (_, state) in enumerate(run, start=1):
        rest = [batch for batch, _ in run_on(task, resumed(task, state), 5)]
        assert rest == [batch for batch, _ in run[step:]]
    assert (run[-1][1]["epoch"], run[-1][1]["iterations_in_epoch"]) == (6, 0)


@pytest.mark.parametrize("seed", range(12))
def test_no_row_is_lost_or_repeated_through_any_changes(data, seed):
    random = np.random.default_rng(seed)
    task = loaded_task(data, *TEMPERATURE, *(["--one-direction-per-step"] if seed % 3 == 0 else []))
    expected = Counter(ids_of(epoch_batches(task)))
    state, seen = saved(iterator_of(task)), Counter()
    for steps in (1, 2, 1, None):
        named = {
            "ranks": int(random.integers(1, 4)),
            "max_tokens": int(random.choice([64, 100, 256])),
            "required_batch_size_multiple": int(random.choice([1, 8])),
            "grouped_shuffling": bool(random.integers(2)),
        }
        batches, state = take_steps(task, state, steps, **named)
        assert max(map(cost, batches)) <= named["max_tokens"]
        seen.update(ids_of(batches))
    assert seen == expected
    assert state["epoch"] == 2


def test_rows_over_a_new_budget_are_dropped_and_counted(data, caplog):
    task = loaded_task(data)
    first, state = take_steps(task, saved(iterator_of(task)), 3)
    rest, _ = take_steps(task, state, None, max_tokens=17)
    longer = np.maximum(*task.dataset("train").lengths(np.arange(580)))
    left = np.setdiff1d(np.arange(580), ids_of(first))
    assert sorted(ids_of(rest)) == left[longer[left] <= 17].tolist()
    assert f"{(longer[left] > 17).sum()} rows left in epoch 1 are over" in caplog.text
    assert max(map(cost, rest)) <= 17


def test_reads_no_skipped_batch(data, monkeypatch):
    task = loaded_task(data)
    _, state = take_steps(task, saved(iterator_of(task)), 20)
    iterator, rows, read = resumed(task, state), [], TranslationDataset.read
    monkeypatch.setattr(
        TranslationDataset,
        "read",
        lambda self, window: rows.extend(window.ids) or read(self, window),
    )
    assert sorted(ids_of(iterator.next_epoch_itr())) == sorted(rows)


def test_changed_data_is_named_in_mid_epoch_and_taken_at_an_epochs_end(tmp_path):
    task = loaded_task(write_corpus(tmp_path), *TEMPERATURE)
    _, middle = take_steps(task, saved(iterator_of(task)), 3)
    _, end = take_steps(task, middle, None)
    write_pair(tmp_path, "train", "en-fr", 150, seed=99)
    with pytest.raises(
        InputError, match=r"(?s)--reset-dataloader.*main:en-fr#1 has other rows"
    ) as error:
        resumed(task, middle)
    assert "en-de" not in str(error.value)
    with pytest.raises(InputError, match="main:cs-en#1 is gone"):
        resumed(loaded_task(tmp_path, pairs="en-de"), middle)

    write_pair(tmp_path, "train", "en-fr", 170)
    batches, _ = take_steps(task, end, None)
    assert np.ptp(times_seen(task, batches)[1]) <= 1


def test_moved_data_resumes(tmp_path):
    task = loaded_task(write_corpus(tmp_path / "old"))
    _, state = take_steps(task, saved(iterator_of(task)), 3)
    expected = ids_of(take_steps(task, state, None)[0]).tolist()
    moved = loaded_task((tmp_path / "old").rename(tmp_path / "new"))
    assert ids_of(take_steps(moved, state, None)[0]).tolist() == expected


def test_new_weights_and_seed_apply_from_the_next_epoch_and_keep_coverage(data):
    task = loaded_task(data, *TEMPERATURE)
    whole = epoch_batches(task)
    first, state = take_steps(task, saved(iterator_of(task)), 5)
    task = loaded_task(
        data, "--sampling-weights", "{'en-de': 1, 'en-fr': 2, 'cs-en': 0}", "--seed", 9
    )
    rest, state = take_steps(task, state, None)
    assert ids_of(first + rest).tolist() == ids_of(whole).tolist()
    later, _ = take_steps(task, state, None)
    assert [seen.sum() for seen in times_seen(task, later)] == [290, 580, 0]
    assert all(np.ptp(seen) <= 1 for seen in times_seen(task, whole + later))


def test_a_stock_state_restarts_its_epoch_and_says_so(data, caplog):
    task = loaded_task(data, *TEMPERATURE)
    with caplog.at_level(logging.WARNING):
        iterator = resumed(task, {"version": 2, "epoch": 3, "iterations_in_epoch": 7})
    assert "epoch 3 starts from its beginning, although that run had taken 7 steps" in caplog.text
    assert ids_of(iterator.next_epoch_itr()).tolist() == ids_of(epoch_batches(task, 3)).tolist()


def test_any_past_update_maps_to_its_batches(data):
    task = loaded_task(data, *TEMPERATURE, "--update-freq", 2)
    state, update, truth = saved(iterator_of(task)), 1, {}
    for max_tokens, steps in [(256, 4), (256, None), (200, 3), (128, 5)]:
        iterator = resumed(task, state, max_tokens=max_tokens)
        served = iterator.next_epoch_itr()
        for step in range(steps or -(-len(served) // 2)):
            batches = [next(served) for _ in range(2) if served.has_next()]
            for _ in batches:
                iterator.note_update(update)
            truth[update] = [sorted(batch["id"].tolist()) for batch in batches]
            update += step != 1  # an overflow takes batches, and counts no update
        state = saved(iterator)
    assert [len(record["marks"]) for record in state["fairseq_ext"]["history"]] == [4, 4]
    iterator = resumed(task, state, ranks=3)
    for number, expected in truth.items():
        assert [sorted(ids) for ids in iterator.rows_of_update(number)[1]] == expected
    with pytest.raises(InputError, match="not in this run's history"):
        iterator.rows_of_update(update)


def fixed_task(folder):
    """Data that no library's random numbers can change."""
    for pair, rows in {"en-de": 90, "en-fr": 35}.items():
        for side, language in enumerate(pair.split("-")):
            lengths = 2 + (np.arange(rows) ** 2 + side * np.arange(rows)) % 7
            tokens = np.full(lengths.sum(), 4)
            tokens[starts_of(lengths) + lengths - 1] = 2
            write_rows(
                folder / f"train.{pair}.{language}", np.split(tokens, np.cumsum(lengths)[:-1])
            )
            write_dictionary(folder / f"dict.{language}.txt")
    return loaded_task(folder, *TEMPERATURE, pairs="en-de,en-fr")


def test_a_stored_state_of_format_1_resumes_with_the_same_batches(tmp_path):
    example = json.loads((STORED / "iterator_state_1.json").read_text())
    task = fixed_task(tmp_path)
    batches, state = take_steps(task, example["state"], None, max_tokens=48)
    batches += take_steps(task, state, None, max_tokens=48)[0]
    assert [batch["id"].tolist() for batch in batches] == example["batches"]


def test_a_later_format_is_refused(data):
    state = {"epoch": 1, "fairseq_ext": {"format": 99}}
    with pytest.raises(InputError, match="upgrade fairseq-ext"):
        resumed(loaded_task(data), state)
