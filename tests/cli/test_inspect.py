import json
import re
import shutil

import numpy as np
import pytest
import torch
from matplotlib import image

from tests.commands import checkpoint, run, task_flags, train
from tests.corpus import PAIRS, SIZES, write_features
from tests.driving import epoch_batches, ids_of, iterator_of, loaded_task, times_seen
from tests.texts import TEXT_PAIRS, pieces, read_lines, write_lines

MIXED = ["--sampling-method", "temperature", "--sampling-temperature", 3, "--decoder-langtok"]


def inspect(*arguments, **named):
    return run("fairseq_ext.cli", "inspect", *arguments, **named)


@pytest.mark.parametrize(
    "flags", [["--subword-samples", 2], ["--num-batch-buckets", 3]], ids=["subwords", "shapes"]
)
def test_its_figures_are_the_runs(texts, tmp_path, flags):
    folder = shutil.copytree(texts, tmp_path / "text")
    for language, first in (("en", ["", "a " * 70, "a"]), ("de", ["a", "a " * 70, "a " * 70])):
        path = folder / f"train.en-de.{language}"
        write_lines(path, first + read_lines(path))
    flags = [
        *flags,
        *MIXED,
        *pieces(texts),
        "--max-source-positions",
        60,
        "--max-target-positions",
        60,
    ]
    line = [folder, "--lang-pairs", TEXT_PAIRS, *flags, "--max-tokens", 256, "--epoch", 2]
    found = json.loads(
        inspect(*line, "--world-size", 3, "--update-freq", 2, "--length-groups", 1, "--json")
    )

    task = loaded_task(folder, *flags, pairs=TEXT_PAIRS)
    batches = epoch_batches(task, 2, required_batch_size_multiple=8)
    sides = [side for each in batches for side in (each["net_input"]["src_tokens"], each["target"])]
    blank = sum(each.get("blank_rows", 0) for each in batches)  # each has a </s> as its source
    tokens, cells = (
        sum(int((side != 1).sum()) for side in sides) - blank,
        sum(s.numel() for s in sides),
    )
    steps = len(iterator_of(task, 2, ranks=3, required_batch_size_multiple=8))
    assert (found["batches"], found["updates"]) == (len(batches), -(-steps // 2))
    assert found["padding"] == pytest.approx(1 - tokens / cells)
    assert sum(corpus["tokens_drawn"] for corpus in found["corpora"]) == tokens
    for batch in batches:
        batch["id"] = batch["id"][batch["id"] >= 0]
    drawn = [int(each.sum()) for each in times_seen(task, batches)]
    assert [corpus["rows_drawn"] for corpus in found["corpora"]] == drawn
    assert found["corpora"][0]["filtered"] == {
        "source too long": 1,
        "target too long": 1,
        "empty side": 1,
    }


def test_it_shows_the_rows_that_an_update_had_or_will_have(tmp_path):
    """Every row has its own number, so a batch is known by its text."""
    write_lines(tmp_path / "dict.txt", [*(f"n{n} 1" for n in range(60)), "\x1b[2J 1"])
    for language in ("en", "de"):
        write_lines(tmp_path / f"train.en-de.{language}", (f"n{n} \x1b[2J" for n in range(60)))
    flags = ["--fixed-dictionary", tmp_path / "dict.txt", "--batch-size", 8, "--update-freq", 2]
    line = [tmp_path, "--lang-pairs", "en-de", *flags, "--max-tokens", 256]
    train(tmp_path, tmp_path, *flags, "--max-update", 6, "--disable-validation", pairs="en-de")
    saved = ["--checkpoint", tmp_path / "checkpoint_last.pt"]
    task = loaded_task(
        tmp_path, *flags, "--length-groups", 2, pairs="en-de"
    )  # the trainer's default
    for update, epoch, sources in ((6, 2, [line, saved]), (10, 3, [saved])):
        served = epoch_batches(task, epoch, max_sentences=8)[2:4]
        for source in sources:
            output = inspect(*source, "--show", update)
            shown = re.findall(r"en-de.en, line (\d+)\n    S n(\d+) \\x1b\[2J\n", output)
            assert all(int(number) == int(word) + 1 for number, word in shown)
            assert sorted(int(word) for _, word in shown) == sorted(
                row for batch in served for row in batch["id"].tolist()
            )
            assert "\x1b" not in output


def test_it_takes_a_hydra_config_and_draws(data, tmp_path):
    line = ["--config-name", "multilingual", f"task.data={data}", f"task.lang_pairs=[{PAIRS}]"]
    output = inspect(*line, "sampling=uniform", "--plot", tmp_path / "mix.png")
    assert re.search(r"^main:cs-en +30 +[\d,]+ +0 +33.33% +[\d.]+% +9.67$", output, re.MULTILINE)
    assert image.imread(tmp_path / "mix.png").std() > 0.05
    assert "cannot compose" in inspect(*line, "task.nonsense=1", fails=True)


def test_it_inspects_the_other_tasks(tmp_path):
    write_lines(tmp_path / "dict.txt", ["a 1"])
    write_lines(tmp_path / "train", ["a a a", "a", "a a a a a", "a a a"])
    line = [tmp_path, "--task", "multi_corpus", "--max-tokens", 64, "--tokens-per-sample", 6]
    places = re.findall(r"train, lines (.*)\n    T a", inspect(*line, "--show", 1))
    assert sorted(places) == ["1 to 2", "3 to 3", "4 to 4"]

    line = [write_features(tmp_path / "speech"), "--task", "extracted_features"]
    line += ["--max-tokens", 200, "--min-length", 10, "--max-length", 30]
    lengths = np.loadtxt(tmp_path / "speech/train.lengths")
    (found,) = json.loads(inspect(*line, "--json"))["corpora"]
    assert (found["rows"], found["tokens"]) == (60, lengths.sum())
    assert found["filtered"] == {"too short": sum(lengths < 10), "too long": sum(lengths > 30)}
    assert "Batch 1 of 1" in inspect(*line, "--show", 2)
    assert "stops at update 1," in inspect(*line, "--show", 2, "--max-update", 1)


def test_an_epoch_is_counted_whole_across_a_resume_and_without_its_remainder(data, tmp_path):
    train(data, tmp_path, "--max-update", 3, "--disable-validation")
    saved = checkpoint(tmp_path)
    saved["cfg"]["distributed_training"]["distributed_world_size"] = 2
    torch.save(saved, tmp_path / "two.pt")
    line = [data, "--lang-pairs", PAIRS, "--max-tokens", 128, "--json"]
    found = json.loads(inspect(*line, "--checkpoint", tmp_path / "two.pt"))
    assert [corpus["rows_drawn"] for corpus in found["corpora"]] == list(SIZES.values())
    assert found["world_size"] == 2

    found = json.loads(inspect(*line, "--skip-remainder-batch", "--update-freq", 20))
    batches = epoch_batches(loaded_task(data), max_tokens=128, required_batch_size_multiple=8)
    assert (found["updates"], found["skipped_batches"]) == divmod(len(batches), 20)
    served = ids_of(batches[: found["batches"]])
    assert sum(corpus["rows_drawn"] for corpus in found["corpora"]) == len(served) < 580


def test_a_fine_tuned_run_needs_only_its_checkpoint(toy, tmp_path):
    old = shutil.copy(toy / "checkpoint_last.pt", tmp_path / "old.pt")
    line = [*task_flags(toy, pairs="en-de"), "--arch", "transformer", "--finetune-from-model", old]
    line += ["--optimizer", "adam", "--max-tokens", 64, "--max-update", 1, "--disable-validation"]
    run("train", *line, "--cpu", "--save-dir", tmp_path / "new")
    old.unlink()
    moved = (tmp_path / "new").rename(tmp_path / "moved")
    assert "S __en__ " in inspect("--checkpoint", moved / "checkpoint_last.pt", "--show", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--config-name nope", "no config nope; it has job, mixed_language_model"),
        ("--config-name speech --max-tokens 9", "and no flags:\n  --max-tokens"),
        ("--config-name speech dataset.max_tokens=abc", "could not be converted to Integer"),
        ("--config-name speech task._name=nope", "the task nope is none of ours"),
        ("DATA --update-freq 0", "--update-freq, --max-tokens"),
        ("DATA --restore-file a.pt", "pass --checkpoint a.pt"),
        ("DATA --checkpoint a.pt --reset-dataloader", "leave out --reset-dataloader"),
        ("DATA --plot nowhere/a.png", "there is no folder nowhere"),
    ],
)
def test_mistakes_are_named(data, line, message):
    line = line.replace("DATA", f"{data} --lang-pairs en-de --max-tokens 99")
    output = inspect(*line.split(), fails=True)
    assert message in output
    assert "Traceback" not in output
