"""Checkpoints go both ways between our task and the stock task."""

import pytest

from tests.commands import lines_of, run, task_flags, train
from tests.corpus import write_dictionary
from tests.driving import OURS, STOCK

PREPENDED = ["--encoder-langtok", "src", "--decoder-langtok"]
REPLACING = [*PREPENDED, "--lang-tok-replacing-bos-eos", "--lang-tok-style", "mbart"]
TYPED = "w1 w2 w3 w4 w5 w6 w7\nw9\n\nw5 unheard w5\n"


def decode(command, data, model, *flags, task=OURS, **named):
    line = [*task_flags(data, task), "--path", model / "checkpoint_last.pt", "-s", "en", "-t", "fr"]
    line += ["--beam", 2, "--max-len-b", 8, "--batch-size", 8, "--cpu"]
    line += ["--buffer-size", 8] if command == "interactive" else []
    return run(command, *line, *flags, stdin=TYPED, **named)


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    train(data, folder, *PREPENDED, "--max-update", 5)
    return folder


@pytest.mark.parametrize("trained_by", [OURS, STOCK])
@pytest.mark.parametrize("tokens", [PREPENDED, REPLACING], ids=["prepended", "replacing"])
def test_both_tasks_decode_either_checkpoint_alike(data, tmp_path, trained_by, tokens):
    train(data, tmp_path, *tokens, "--max-update", 2, task=trained_by)
    for command, count in (("generate", 12), ("interactive", 4)):
        ours, stock = (
            decode(command, data, tmp_path, *tokens, task=task) for task in (OURS, STOCK)
        )
        assert len(lines_of(ours)) == count
        for letter in "STH":
            assert lines_of(ours, letter) == lines_of(stock, letter)
        for scores in zip(lines_of(ours, "P"), lines_of(stock, "P")):
            first, second = ([float(score) for score in each.split()] for each in scores)
            assert first == pytest.approx(second, abs=1e-3)


def test_the_language_token_is_kept_on_request(data, model):
    plain = lines_of(decode("generate", data, model, *PREPENDED))
    kept = lines_of(decode("generate", data, model, *PREPENDED, "--keep-inference-langtok"))
    assert kept == [f"__fr__ {line}".strip() for line in plain]


def test_typed_input_is_truncated_like_training_data(data, model):
    output = decode(
        "interactive", data, model, *PREPENDED, "--truncate-source", "--max-source-positions", 5
    )
    assert lines_of(output, "S")[:2] == ["__en__ w1 w2 w3", "__en__ w9"]


def test_generation_shards_cover_the_split(data, model):
    flags = [*PREPENDED, "--num-shards", 2, "--shard-id"]
    parts = [lines_of(decode("generate", data, model, *flags, shard), "S") for shard in (0, 1)]
    assert all(parts)
    assert sorted(parts[0] + parts[1]) == sorted(
        lines_of(decode("generate", data, model, *PREPENDED), "S")
    )


def test_a_dictionary_of_another_size_is_explained(data, tmp_path):
    write_dictionary(tmp_path / "model_dict.txt", 68)
    train(
        data,
        tmp_path,
        "--fixed-dictionary",
        tmp_path / "model_dict.txt",
        "--max-update",
        1,
        task=STOCK,
    )
    (tmp_path / "model_dict.txt").unlink()
    for output in (
        decode("generate", data, tmp_path, fails=True),
        train(data, tmp_path, fails=True),
    ):
        assert "so 8 are missing. Pass the model's own dictionary with --fixed-dictionary" in output
        assert "Traceback" not in output
