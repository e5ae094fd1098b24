"""The docs' examples run, their links lead somewhere, and the options page is today's."""

import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from fairseq.data import Dictionary, LanguagePairDataset

from fairseq_ext.inspecting.run import set_up
from tests.commands import ROOT, SMALL_MODEL, shell, train
from tests.corpus import LETTERS, write_corpus, write_text_corpus
from tests.driving import loaded_task
from tests.examples import PAGES, blocks, run_commands
from tests.texts import write_lines
from tests.toy import write_toy_pair

BRIEFLY = "--optimizer adam --max-tokens 256 --max-update 1 --cpu --distributed-world-size 1"
TINY = f"{' '.join(map(str, SMALL_MODEL))} {BRIEFLY} --save-dir new"
TASK = "--user-dir fairseq_ext --task multi_simple_epoch --lang-pairs en-de"
ON_CPU = "hardware=cpu optimization.max_update=1"
# What stands for each page's dots, and for what is too large for a test.
FILLED_IN = {
    "README": {"...": TINY},
    "decoding": {},
    "features": {"--model facebook/wav2vec2-base-960h --layer 6": "", "hardware=gpu": ON_CPU},
    "hydra-and-gpus": {"hardware=gpu": ON_CPU, "model=base": "model=tiny"},
    "inspecting": {},
    "multi-corpus": {
        "transformer_lm ...": f"transformer_lm --decoder-layers 1 {BRIEFLY} --max-tokens 512",
        "...": TINY,
    },
    "resume": {},
    "text": {"...": TINY},
    "validation": {
        "nl=de ...": f"nl=de {BRIEFLY}",
        "...": f"text {TASK} --bpe sentencepiece --sentencepiece-model text/word.model {TINY}",
    },
}
# test_speech runs wav2vec-U's example, and scripts/install-matrix the installs.
ELSEWHERE = ("w2vu", "scripts/demo", "pip install")


@pytest.fixture
def given(page, data, toy, tmp_path, monkeypatch):
    """Makes the files that a page's examples name, and returns their Python names."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data, "data-bin")
    shutil.copytree(toy, "text")
    shutil.copy(toy / "checkpoint_last.pt", "old.pt")
    for name in ("checkpoints", "new-text"):
        Path(name).mkdir()
    if page in ("decoding", "inspecting", "resume"):
        shutil.copy("old.pt", "checkpoints/checkpoint_last.pt")
    for pair in ("en-nl", "en-de"):
        write_toy_pair(Path("new-text"), pair)
    for name in ("wmt", "back-translated"):
        write_corpus(f"bin/{name}", {"en-de": 50})
    for name in ("books", "web/0", "web/1"):
        write_text_corpus(f"bin/{name}")
    soundfile.write("a.wav", np.random.default_rng(0).normal(0, 0.1, 8000), 16_000)
    Path("features").mkdir()
    write_lines("features/dict.ltr.txt", [f"{letter} 1" for letter in LETTERS])
    for split in ("train", "valid"):
        write_lines(f"{split}.tsv", [tmp_path, "a.wav\t8000"])
        write_lines(f"features/{split}.ltr", ["a b |"])
    dictionary = Dictionary.load("features/dict.ltr.txt")
    rows = LanguagePairDataset([torch.tensor([4, 2])], [2], dictionary)
    return {
        "dictionary": dictionary,
        "news": rows,
        "web": rows,
        "checkpoint": torch.load("old.pt"),
        "trainer": SimpleNamespace(
            get_train_iterator=lambda epoch: set_up(checkpoint="old.pt").iterator
        ),
    }


@pytest.mark.parametrize("page", FILLED_IN)
def test_the_examples_run(page, given):
    examples = [each for each in blocks(page) if not any(mark in each[1] for mark in ELSEWHERE)]
    assert examples
    for language, block in examples:
        for written, meant in FILLED_IN[page].items():
            block = block.replace(written, meant)
        if language == "python":
            exec(block, given)
        else:
            run_commands(block)


def test_the_examples_of_mixing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (_, flags), (_, mix) = blocks("mixing")
    for name in ("parallel", "back/0", "back/1"):
        write_corpus(name, {"en-de": 50})
    extra = """--extra-data '{"mined": "back/0"}' --extra-lang-pairs '{"mined": "en-de"}'"""
    for line in flags.splitlines():
        run_commands(f"fairseq-ext inspect parallel {TASK} --max-tokens 99 {extra} {line}")
    for language in ("en", "de"):
        write_lines(f"talks.{language}", ["w1 w2"])
        shell("gzip", f"talks.{language}")
    write_lines("talks-dev.tsv", ["w1\tw2"])
    Path("mix.yaml").write_text(mix)
    assert "talks:en-de" in train("mix.yaml", "new", "--max-update", 1, pairs=None)


def test_the_example_of_a_subclass(data):
    ((_, block),) = blocks("moving-from-stock")
    exec(block, {})
    task = loaded_task(data, task="both_ways", pairs="en-de")
    assert list(task.dataset("train").names) == ["main:en-de", "main:de-en"]


def test_every_page_with_examples_is_tested():
    own_tests = {"mixing", "moving-from-stock", "gnmt", "install"}
    assert {page for page in PAGES if blocks(page)} == {*FILLED_IN, *own_tests}


def test_links_lead_to_headings():
    for page in PAGES.values():
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            text = (page.parent / name if name else page).read_text("utf-8").lower()
            titles = re.findall(r"^#+ (.*)", re.sub(r"[^\w\s#-]", "", text), re.MULTILINE)
            assert not anchor or anchor in [title.replace(" ", "-") for title in titles], page


def test_the_options_page_is_up_to_date(tmp_path):
    shell(sys.executable, ROOT / "scripts/options_page.py", tmp_path / "options.md")
    wanted = (tmp_path / "options.md").read_text("utf-8")
    assert PAGES["options"].read_text("utf-8") == wanted, "run scripts/options-page"
