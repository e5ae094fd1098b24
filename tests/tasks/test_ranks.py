"""Real jobs on several CPU ranks, which talk over 127.0.0.1."""

import os
import re
import signal
import subprocess
import time
from collections import Counter

import torch

from tests.commands import (
    BIN,
    PLUGIN,
    SMALL_MODEL,
    checkpoint,
    free_port,
    shell,
    task_flags,
    torchrun,
    train,
    weights,
)
from tests.corpus import write_corpus, write_rows
from tests.driving import epoch_batches, ids_of, iterator_of, loaded_task

MIXED = ["--sampling-method", "temperature", "--decoder-langtok"]
# With plain SGD and no dropout, only a wrong gradient can part two runs.
EXACT = [*MIXED, "--optimizer", "sgd", "--lr", 0.05, "--dropout", 0, "--max-tokens", 540]


def line(data, save_dir, *flags):
    return [*task_flags(data), *SMALL_MODEL, "--save-dir", save_dir, *flags]


def assert_close_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=2e-5, rtol=0)


def test_two_ranks_equal_one_with_twice_the_update_freq_at_an_uneven_tail(data, tmp_path):
    # The last update must be [real, filler] on the second rank.
    task = loaded_task(data, *MIXED, "--length-groups", 2)  # the trainer's default for both runs
    budget = next(
        n
        for n in range(400, 800)
        if len(iterator_of(task, max_tokens=n, required_batch_size_multiple=8)) % 4 == 3
    )
    flags = [*EXACT, "--max-tokens", budget, "--max-epoch", 1]
    one = train(data, tmp_path / "one", *flags, "--update-freq", 4)
    two = shell(*torchrun(2), *line(data, tmp_path / "two", *flags, "--update-freq", 2))
    assert_close_weights(tmp_path / "one", tmp_path / "two")

    def summary(output):
        (stats,) = (text for text in output.splitlines() if "| train | epoch 001" in text)
        return [part for part in stats.split(" | ") if part.startswith(("loss", "wpb", "bsz"))]

    assert summary(one) == summary(two)


def test_fairseq_spawns_its_own_ranks_and_resumes_them(data, tmp_path):
    train(data, tmp_path / "one", *EXACT, "--update-freq", 2, "--max-update", 6)
    for stop in (3, 6):
        launch = [
            "--distributed-world-size",
            2,
            "--distributed-init-method",
            f"tcp://127.0.0.1:{free_port()}",
        ]
        flags = [*EXACT, *launch, "--num-workers", 2, "--max-update", stop]
        output = shell(BIN / "fairseq-train", *line(data, tmp_path / "two", *flags), cwd=tmp_path)
        assert "training on 2 devices" in output
    assert_close_weights(tmp_path / "one", tmp_path / "two")


def recorded(folder):
    lines = [text.split() for path in folder.iterdir() for text in path.read_text().splitlines()]
    return [(int(update), [int(row) for row in rows if row != "-1"]) for update, *rows in lines]


def test_a_killed_job_resumes_on_other_ranks_and_budget(data, tmp_path):
    flags = [
        *MIXED,
        "--user-dir",
        PLUGIN,
        "--task",
        "recording",
        "--max-epoch",
        1,
        "--disable-validation",
    ]
    flags += ["--save-interval-updates", 4, "--max-tokens", 64, "--no-last-checkpoints"]
    first, second = tmp_path / "first", tmp_path / "second"
    for folder in (first, second):
        folder.mkdir()
    job = subprocess.Popen(
        [*map(str, [*torchrun(2), *line(data, tmp_path, *flags)])],
        env={**os.environ, "RECORD": str(first)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        while job.poll() is None and not (tmp_path / "checkpoint_1_8.pt").exists():
            time.sleep(0.01)
    finally:
        for rank in first.iterdir():
            os.kill(int(rank.name), signal.SIGKILL)
        job.kill()
    assert job.wait() != 0

    flags += [
        "--restore-file",
        tmp_path / "checkpoint_1_8.pt",
        "--max-tokens",
        150,
        "--update-freq",
        2,
    ]
    flags.remove("--no-last-checkpoints")
    shell(*torchrun(3), *line(data, tmp_path, *flags), env={**os.environ, "RECORD": str(second)})
    trained = [entry for entry in recorded(first) if entry[0] <= 8] + recorded(second)
    task = loaded_task(data, *MIXED)
    assert Counter(row for _, rows in trained for row in rows) == Counter(
        ids_of(epoch_batches(task))
    )

    iterator = iterator_of(task, 2)
    iterator.load_state_dict(checkpoint(tmp_path)["extra_state"]["train_iterator"])
    for update in {number for number, _ in trained}:
        expected = sorted(sorted(rows) for number, rows in trained if number == update and rows)
        assert sorted(sorted(ids) for ids in iterator.rows_of_update(update)[1]) == expected


def test_alignment_logs_add_up_with_fillers_and_batches_without_links(tmp_path):
    write_corpus(tmp_path, {"en-de": 40, "en-fr": 30})
    write_rows(tmp_path / "train.align.en-de", [[0, 0]] * 40, vocabulary=None)
    flags = ["--lang-pairs", "en-de,en-fr", "--arch", "transformer_align", "--load-alignments"]
    flags += ["--criterion", "label_smoothed_cross_entropy_with_alignment", "--alignment-layer", 0]
    flags += ["--encoder-embed-dim", 16, "--encoder-ffn-embed-dim", 16, "--max-epoch", 1]
    flags += [
        "--batch-size",
        8,
        "--max-tokens",
        999,
        "--one-direction-per-batch",
        "--required-batch-size-multiple",
        1,
    ]
    output = shell(*torchrun(2), *line(tmp_path, tmp_path / "model", *flags))
    assert re.search(r"train \| epoch 001.* alignment_loss 0\.\d+ .* num_updates 5", output)
