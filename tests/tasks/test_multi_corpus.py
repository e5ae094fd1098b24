"""The stock `translation` and `language_modeling` tasks are the oracles."""

import re

import numpy as np
import pytest

from fairseq_ext.corpora import blocks
from fairseq_ext.errors import InputError
from tests.commands import (
    SMALL_LANGUAGE_MODEL,
    SMALL_MODEL,
    lines_of,
    run,
    shell,
    task_flags,
    torchrun,
    train,
    weights,
)
from tests.corpus import write_corpus, write_text_corpus
from tests.driving import assert_same, epoch_batches, ids_of, loaded_task, make_task, times_seen

OURS = {"task": "multi_corpus", "pairs": None}
BLOCKS = ["--tokens-per-sample", 20]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    write_text_corpus(folder / "books")
    write_text_corpus(folder / "web", 100, seed=1)
    return folder


@pytest.mark.parametrize("bos", [[], ["--add-bos-token"]], ids=["plain", "bos"])
@pytest.mark.parametrize("mode", ["none", "complete", "complete_doc", "eos"])
def test_blocks_equal_stocks(text, mode, bos, monkeypatch):
    monkeypatch.setattr(blocks, "FEWEST_CACHED_ROWS", 0 if bos else 999)
    flags = [*BLOCKS, "--sample-break-mode", mode, *bos]
    ours = loaded_task(text / "books", *flags, **OURS)
    stock = loaded_task(text / "books", *flags, task="language_modeling", pairs=None).dataset(
        "train"
    )
    batches = epoch_batches(ours, max_tokens=100)
    assert sorted(ids_of(batches)) == list(range(len(stock)))
    dataset = ours.dataset("train")
    for batch in batches:
        assert_same(dataset.collater([dataset[row] for row in batch["id"].tolist()]), batch)
        del batch["corpus_id"]
        assert_same(batch, stock.collater([stock[row] for row in batch["id"].tolist()]))


def test_flags_and_a_mix_file_weigh_corpora_alike(text, tmp_path):
    entries = "".join(
        f"- {{name: {n}, path: {text / n}, weight: {w}}}\n" for n, w in [("books", 1), ("web", 2)]
    )
    (tmp_path / "mix.yaml").write_text(f"corpora:\n{entries}")
    flags = ["--corpora", "books=books, web=web,", "--sampling-weights", "{'books': 1, 'web': 2}"]
    task = loaded_task(text, *BLOCKS, *flags, **OURS)
    batches = epoch_batches(task)
    books, web = times_seen(task, batches)
    assert web.sum() == pytest.approx(2 * books.sum(), abs=2)
    assert np.ptp(web) <= 1
    from_file = loaded_task(tmp_path / "mix.yaml", *BLOCKS, **OURS)
    assert ids_of(epoch_batches(from_file)).tolist() == ids_of(batches).tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--corpora", "books"], "wants name=folder, not:\n  books"),
        (["--corpora", "a=books,a=web"], "more than once"),
        (["--corpora", "a=nowhere"], "nowhere: No such file"),
        (
            ["--corpora", "a=books", "--truncate-source"],
            "not for language modelling:\n  --truncate-source",
        ),
        (["-s", "en", "-t", "de", "--add-bos-token"], "not for translation:\n  --add-bos-token"),
        (["--corpora", "a=books", "--sample-break-mode", "page"], "must be one of none"),
        ([], "no dict.txt in .*; for translation, give -s and -t"),
    ],
    ids=str,
)
def test_bad_options(text, flags, message):
    with pytest.raises(InputError, match=message):
        make_task(text, *flags, **OURS)


def valid_losses(output):
    stats = re.findall(r"valid on 'valid' subset (.*)", output)[-1]
    return {key: float(value) for key, value in re.findall(r"\| (loss\w*) ([\d.]+)", stats)}


@pytest.fixture(scope="module")
def language_model(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    flags = [*BLOCKS, "--corpora", "books=books,web=web", "--max-update", 5]
    return folder / "checkpoint_last.pt", train(
        text, folder, *flags, model=SMALL_LANGUAGE_MODEL, **OURS
    )


def perplexity(data, task, *flags):
    output = run("eval_lm", *task_flags(data, task, None), "--cpu", "--max-tokens", 100, *flags)
    return re.search(r"Evaluated ([\d,]+) tokens", output)[1], re.search(
        r"Loss \(base 2\): ([\d.]+)", output
    )[1]


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--context-window", 8],
        ["--sample-break-mode", "complete_doc", "--context-window", 5],
        ["--sample-break-mode", "eos", "--add-bos-token"],
    ],
    ids=str,
)
def test_perplexity_equals_stocks(text, language_model, flags):
    flags = ["--path", language_model[0], *BLOCKS, *flags]
    ours, stock = (
        perplexity(text / "web", task, *flags) for task in ("multi_corpus", "language_modeling")
    )
    assert ours[0] == stock[0]
    assert float(ours[1]) == pytest.approx(float(stock[1]), abs=2e-4)


def test_validation_gives_each_corpus_the_loss_it_has_alone(text, language_model):
    path, output = language_model
    for name in ("books", "web"):
        _, alone = perplexity(
            text / name, "language_modeling", "--path", path, *BLOCKS, "--gen-subset", "valid"
        )
        assert valid_losses(output)[f"loss_{name}"] == pytest.approx(float(alone), abs=1e-3)


def test_corpus_losses_are_the_same_on_three_ranks(text, language_model, tmp_path):
    line = [
        *task_flags(text, **OURS),
        *SMALL_MODEL,
        *SMALL_LANGUAGE_MODEL,
        *BLOCKS,
        "--save-dir",
        tmp_path,
    ]
    line += ["--corpora", "books=books,web=web", "--finetune-from-model", language_model[0]]
    output = shell(*torchrun(3), *line, "--lr", 1e-12, "--max-update", 1, "--max-tokens-valid", 60)
    assert valid_losses(output) == pytest.approx(valid_losses(language_model[1]), abs=2e-3)


@pytest.mark.parametrize("bos", [[], ["--add-bos-token"]], ids=["plain", "bos"])
def test_prompts_continue_as_in_stock(text, language_model, bos):
    flags = [
        "--path",
        language_model[0],
        "--max-len-b",
        9,
        "--buffer-size",
        3,
        "--batch-size",
        3,
        *bos,
    ]
    ours, stock = (
        lines_of(
            run("interactive", *task_flags(text / "web", task, None), *flags, stdin="w1 w2\nw3\n")
        )
        for task in ("multi_corpus", "language_modeling")
    )
    assert ours == stock
    assert ours[0].startswith("w1 w2")


def test_translation_resumes_reports_each_corpus_and_decodes_under_stock(tmp_path):
    write_corpus(tmp_path / "news", {"en-de": 90})
    write_corpus(tmp_path / "back", {"de-en": 200})
    flags = [
        "--corpora",
        "news=news,back=back",
        "-s",
        "en",
        "-t",
        "de",
        "--sampling-method",
        "uniform",
    ]
    output = train(tmp_path, tmp_path / "whole", *flags, "--max-update", 6, **OURS)
    losses = valid_losses(output)
    assert min(losses["loss_news"], losses["loss_back"]) < losses["loss"] < max(losses.values())
    for stop in (2, 6):
        train(tmp_path, tmp_path / "broken", *flags, "--max-update", stop, **OURS)
    assert_same(weights(tmp_path / "broken"), weights(tmp_path / "whole"))

    flags = [
        "--path",
        tmp_path / "whole/checkpoint_last.pt",
        "-s",
        "en",
        "-t",
        "de",
        "--max-len-b",
        6,
    ]
    for command in ("generate", "interactive"):
        ours, stock = (
            lines_of(
                run(command, *task_flags(tmp_path / "news", task, None), *flags, stdin="w1 w2\n")
            )
            for task in ("multi_corpus", "translation")
        )
        assert ours == stock != []
