"""Shares, schedules and shards, as the batches show them."""

import json

import numpy as np
import pytest

from fairseq_ext.mix.schedule import parse_schedule
from tests.corpus import write_corpus, write_pair
from tests.driving import epoch_batches, iterator_of, loaded_task, times_seen


def drawn(task, epoch=1):
    return [int(seen.sum()) for seen in times_seen(task, epoch_batches(task, epoch))]


@pytest.mark.parametrize(
    "flags",
    [
        ["--sampling-method", "temperature"],
        ["--sampling-method", "uniform", "--virtual-epoch-size", "97"],
        ["--sampling-method", "unimax", "--virtual-data-size", "300"],
        [
            "--sampling-method",
            "temperature",
            "--sampling-temperature",
            "{1: 9, 5: 0.5}",
            "--sampling-schedule",
            "linear",
        ],
        ["--sampling-weights", "{'en-de': {1: 1, 3: 0}, 'en-fr': 1, 'cs-en': {1: 0, 4: 0.01}}"],
        ["--virtual-data-size", "41"],
    ],
    ids=" ".join,
)
def test_rows_are_seen_k_or_k_plus_1_times_at_every_epochs_end(data, flags):
    task, batches = loaded_task(data, *flags), []
    for epoch in range(1, 8):
        batches += epoch_batches(task, epoch)
        assert all(np.ptp(seen) <= 1 for seen in times_seen(task, batches))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], [400, 150, 30]),
        (["--virtual-data-size", "58"], [40, 15, 3]),
        (["--sampling-method", "uniform"], [290, 290, 290]),
        (["--sampling-method", "temperature", "--sampling-temperature", "2"], [400, 245, 109]),
        (["--sampling-method", "temperature", "--sampling-temperature", "0.0001"], [400, 0, 0]),
        (["--sampling-method", "unimax"], [230, 230, 120]),
        (["--sampling-method", "unimax", "--unimax-max-repeats", "1.2"], [364, 180, 36]),
        (["--sampling-method", "unimax", "--virtual-data-size", "9999"], [1600, 600, 120]),
        (["--sampling-weights", "{'en-de': 0, 'en-fr': 3, 'cs-en': 1}"], [0, 150, 50]),
    ],
    ids=str,
)
def test_shares(data, flags, expected):
    assert drawn(loaded_task(data, *flags)) == expected


def test_weights_from_a_file(data, tmp_path):
    weights = json.dumps({"main:en-de": 4, "main:en-fr": 1, "main:cs-en": 1}, indent=1)
    (tmp_path / "weights.json").write_bytes(f"\ufeff\n{weights}\n\n".replace("\n", "\r\n").encode())
    assert drawn(loaded_task(data, "--sampling-weights-from-file", tmp_path / "weights.json")) == [
        400,
        100,
        100,
    ]


def test_schedules_move_in_steps_or_linearly(data):
    schedule = parse_schedule("{6: 1, 2: 5}", "it", zero_allowed=False)
    assert [schedule.at(epoch, linear=False) for epoch in range(1, 8)] == [5, 5, 5, 5, 5, 1, 1]
    assert [schedule.at(epoch, linear=True) for epoch in range(1, 8)] == [5, 5, 4, 3, 2, 1, 1]
    weights = "{'en-de': 4, 'en-fr': {1: 2, 3: 0}, 'cs-en': 0}"
    task = loaded_task(data, "--sampling-weights", weights, "--sampling-schedule", "linear")
    assert [drawn(task, epoch)[1] for epoch in (1, 2, 3)] == [200, 100, 0]


def test_virtual_epochs_add_up_to_every_row_once(data):
    task = loaded_task(data, "--virtual-epoch-size", 130)
    batches = [batch for epoch in range(1, 6) for batch in epoch_batches(task, epoch)]
    assert all((seen == 1).all() for seen in times_seen(task, batches))


@pytest.fixture
def shards(tmp_path):
    """en-fr is missing from the middle folder, and is named in reverse in the last."""
    write_corpus(tmp_path / "a", {"en-de": 40, "en-fr": 20})
    write_corpus(tmp_path / "b", {"en-de": 41})
    write_corpus(tmp_path / "c", {"en-de": 42, "fr-en": 22})
    return ":".join(str(tmp_path / name) for name in "abc")


def rows_of_each_corpus(task, epoch):
    corpus = np.concatenate([batch["corpus_id"] for batch in epoch_batches(task, epoch)])
    return np.bincount(corpus).tolist()


def test_each_pair_moves_through_its_own_shards(shards, tmp_path):
    expected = [[40, 20], [41, 22], [42, 20], [40, 22], [41, 20]]
    (tmp_path / "shards.txt").write_text(shards.replace(":", "\r\n", 1) + "\n")
    for given in (shards, tmp_path / "shards.txt"):
        task = loaded_task(given, pairs="en-de,en-fr")
        assert [rows_of_each_corpus(task, epoch) for epoch in range(1, 6)] == expected
    assert rows_of_each_corpus(loaded_task(shards, pairs="en-de,en-fr"), 4) == expected[3]


def test_a_shard_is_finished_in_virtual_epochs_before_the_next(shards):
    task = loaded_task(shards, "--virtual-epoch-size", 30, pairs="en-de")
    assert [rows_of_each_corpus(task, epoch)[0] for epoch in range(1, 8)] == [
        30,
        10,
        30,
        11,
        30,
        12,
        30,
    ]


def test_each_shard_keeps_its_own_coverage(shards):
    task, seen = loaded_task(shards, "--virtual-data-size", 17, pairs="en-de"), {}
    for epoch in range(1, 16):
        iterator = iterator_of(task, epoch)
        rows = len(iterator.current.catalog.dataset)
        for batch in iterator.next_epoch_itr():
            np.add.at(seen.setdefault(rows, np.zeros(rows)), batch["id"].numpy(), 1)
    assert {rows: (counts.sum(), np.ptp(counts)) for rows, counts in seen.items()} == dict.fromkeys(
        [40, 41, 42], (85, 1)
    )


def test_upsample_primary_repeats_the_first_part(tmp_path):
    write_pair(tmp_path, "train", "en-de", 20)
    write_pair(tmp_path, "train1", "en-de", 70)
    write_pair(tmp_path, "train", "en-fr", 50)
    task = loaded_task(tmp_path, "--upsample-primary", 3, pairs="en-de,en-fr")
    assert [set(seen) for seen in times_seen(task, epoch_batches(task))] == [{3}, {1}, {1}]
    task = loaded_task(
        tmp_path, "--upsample-primary", 3, "--sampling-method", "uniform", pairs="en-de,en-fr"
    )
    assert drawn(task) == [60, 70, 130]


def first_tokens(task):
    """For each corpus, the words that its sources and targets start with."""
    found = {}
    for batch in epoch_batches(task):
        for corpus, source, target in zip(
            batch["corpus_id"], batch["net_input"]["src_tokens"], batch["target"]
        ):
            words = (
                task.source_dictionary[source[source != 1][0]],
                task.target_dictionary[target[0]],
            )
            found.setdefault(task.dataset("train").names[corpus], set()).add(words)
    return found


def test_extra_data_inherits_the_main_tokens_or_has_its_own(data, tmp_path):
    write_corpus(tmp_path, {"en-de": 33, "en-fr": 44})
    task = loaded_task(
        data,
        *("--extra-data", json.dumps({"mined": str(tmp_path), "bt": str(tmp_path)})),
        *("--extra-lang-pairs", '{"mined": "en-de", "bt": "de-en"}'),
        *("--langtoks", '{"mined": ("src.mined", "tgt")}', "--langtoks-specs", "main,mined"),
        *("--encoder-langtok", "src", "--decoder-langtok"),
        pairs="en-de",
    )
    assert drawn(task) == [400, 33, 33]
    assert first_tokens(task) == {
        "main:en-de": {("__en__", "__de__")},
        "mined:en-de": {("__en_mined__", "__de__")},
        "bt:de-en": {("__de__", "__en__")},
    }
    task.load_dataset("valid")
    assert task.dataset("valid").names == ["main:en-de"]


@pytest.mark.parametrize("spelling", ["reservsed", "reversed"])
def test_reversed_directions_share_files_and_keep_their_own_tokens(tmp_path, spelling):
    write_pair(tmp_path, "train", "en-de", 40)
    write_pair(tmp_path, "train", "de-en", 15)
    flags = ["--encoder-langtok", "src", "--decoder-langtok"]
    assert drawn(loaded_task(tmp_path, *flags, pairs="en-de,de-en")) == [40, 15]
    task = loaded_task(
        tmp_path, *flags, f"--enable-{spelling}-directions-shared-datasets", pairs="en-de,de-en"
    )
    assert drawn(task) == [40, 40]
    assert first_tokens(task)["main:de-en"] == {("__de__", "__en__")}


def test_upsample_primary_with_shards_of_unequal_parts(tmp_path):
    for folder, split, rows in [("a", "train", 20), ("a", "train1", 7), ("b", "train", 11)]:
        write_pair(tmp_path / folder, split, "en-de", rows)
    task = loaded_task(f"{tmp_path}/a:{tmp_path}/b", "--upsample-primary", 2, pairs="en-de")
    assert [rows_of_each_corpus(task, epoch) for epoch in (1, 2, 3)] == [[40, 7], [22], [40, 7]]
