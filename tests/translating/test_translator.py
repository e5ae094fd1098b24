"""`Translator`, and the two commands over it."""

import gzip
import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest
import sacrebleu
import torch

from fairseq_ext import Translator
from fairseq_ext.errors import InputError
from fairseq_ext.tokenizers import PieceCodec
from fairseq_ext.translating import translator as translator_module
from tests.commands import BIN, run, shell, train
from tests.corpus import write_rows
from tests.texts import read_lines, write_lines
from tests.toy import TOKENS, sentences

ENGINES = ["fairseq", "ctranslate2"]


@pytest.fixture
def model(toy):
    return toy / "checkpoint_last.pt"


@pytest.mark.parametrize("engine", ENGINES)
def test_lines_come_back_in_order_and_one_for_one(model, engine, monkeypatch):
    monkeypatch.setattr(translator_module, "WINDOW", 25)
    translator = Translator(model, engine=engine, max_tokens=20, lenpen=0)
    lines, wanted = (["", *sentences(language, 60, 5), "", ""] for language in ("en", "fr"))
    assert translator.translate([f"{line} \r\n" for line in lines], "en", "fr") == wanted
    assert translator.translate("two one\n\nsix", "en", "de") == "zwei eins\n\nsechs"
    assert next(translator.stream(itertools.repeat("drei"), "de", "en")) == "three"
    assert translator.translate([], "en", "de") == []


@pytest.mark.parametrize("engine", ENGINES)
def test_nothing_is_truncated_silently(model, engine, caplog):
    lines = ["one", "two " * 39]
    with pytest.raises(InputError, match="line 2: it has 39 tokens, and the model takes 38"):
        Translator(model, engine=engine).translate(lines, "en", "de")
    translator = Translator(model, engine=engine, truncate=True, max_length=2)
    assert translator.translate([*lines, "six five four"], "en", "de")[::2] == [
        "eins",
        "sechs fünf",
    ]
    assert (
        "line 2: it has 39 tokens, and the model takes 38, so the rest is left out" in caplog.text
    )
    assert "line 3: its translation was cut" in caplog.text
    assert "line 1" not in caplog.text


@pytest.mark.parametrize("lenpen", [1, 2])
def test_both_engines_choose_alike_where_the_model_is_unsure(model, lenpen):
    lines = list(map(" ".join, zip(sentences("en", 200, 1), sentences("en", 200, 2))))
    first, second = (
        Translator(model, engine=engine, lenpen=lenpen).translate(lines, "en", "fr")
        for engine in ENGINES
    )
    assert sum(map(str.__ne__, first, second)) <= 2


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("size", [1, 2])
def test_no_ngram_is_repeated_on_request(model, engine, size):
    def repeating(**options):
        lines = [f"{line} {line}" for line in sentences("en", 40)]
        found = 0
        for line in Translator(model, engine=engine, **options).translate(lines, "en", "de"):
            ngrams = list(zip(*(line.split()[skip:] for skip in range(size))))
            found += len(set(ngrams)) < len(ngrams)
        return found

    assert repeating(no_repeat_ngram_size=size) == 0 < repeating()


def test_byte_pieces_become_text_on_one_line():
    assert PieceCodec.decode("▁a ▁ <0xE2> <0x98> <0x83> <0x0A> b") == "a ☃ b"


def test_a_model_is_converted_once_and_then_needs_no_torch(model, tmp_path, cache):
    copy = shutil.copy(model, tmp_path)
    assert (
        Translator(copy, engine="ctranslate2", precision="int8").translate("one", "en", "de")
        == "eins"
    )
    program = (
        f"import sys, fairseq_ext; model = fairseq_ext.Translator({copy!r}, engine='ctranslate2');"
        "print(model.translate('two', 'en', 'fr'), 'fairseq' in sys.modules)"
    )
    assert shell(sys.executable, "-c", program) == "deux False\n"

    state = torch.load(copy)
    for name in ("encoder.embed_tokens", "decoder.embed_tokens", "decoder.output_projection"):
        state["model"][f"{name}.weight"] = state["model"][f"{name}.weight"].flip(0)
    torch.save(state, copy)
    assert (
        Translator(copy, engine="ctranslate2", max_length=3).translate("one", "en", "de") != "eins"
    )
    assert len(list(cache.glob("models/*/*/model.bin"))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "int8 needs the engine ctranslate2"),
        ({"engine": "ctranslate2", "unkpen": 1}, "unkpen needs the engine fairseq"),
        ({"engine": "ctranslate2", "device": "cuda"}, "there is no device cuda"),
        ({"device": "cuda:1"}, "there is no device cuda:1"),
        ({"beam": 0}, "must be 1 or more"),
        ({"lenpen": 300}, "lenpen must be from -10 to 10"),
    ],
)
def test_options_that_an_engine_cannot_run_are_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        Translator(model, **options)


def test_models_that_ctranslate2_cannot_run_are_refused(model, data, tmp_path):
    assert Translator([model, model]).translate("four", "en", "fr") == "quatre"
    with pytest.raises(InputError, match="cannot run an ensemble"):
        Translator([model, model], engine="ctranslate2")
    flags = ["--no-token-positional-embeddings", "--encoder-normalize-before", "--max-update", 1]
    train(data, tmp_path, *TOKENS, *flags, "--disable-validation")
    with pytest.raises(InputError, match=r"embeddings\n.*--decoder-normalize-before differ"):
        Translator(tmp_path / "checkpoint_last.pt", engine="ctranslate2")


def test_the_command_answers_each_line_as_it_arrives(model):
    Translator(model, engine="ctranslate2")
    line = [
        BIN / "fairseq-ext",
        "translate",
        model,
        "-s",
        "en",
        "-t",
        "de",
        "--engine",
        "ctranslate2",
    ]
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, "LC_ALL": "C"}
    ) as process:
        for sent, wanted in (
            (b"\xef\xbb\xbffive\r\n", "fünf\n"),
            (b"\n", "\n"),
            (b"one\n", "eins\n"),
        ):
            process.stdin.write(sent)
            process.stdin.flush()
            assert process.stdout.readline().decode() == wanted
    assert process.returncode == 0


def test_the_command_reads_a_file_and_prints_nothing_else(model, tmp_path):
    (tmp_path / "in.gz").write_bytes(gzip.compress(b"one two\n\nsix"))
    line = ["fairseq_ext.cli", "translate", model, "-i", tmp_path / "in.gz", "-s", "en", "-t"]
    assert run(*line, "de") == "eins zwei\n\nsechs\n"
    assert "unknown language es; the languages are de, en, fr" in run(*line, "es", fails=True)


def test_evaluate_scores_text_and_binarized_sets_as_sacrebleu_does(toy, model, tmp_path):
    translator = Translator(model)
    for name in ("test.en-de.en", "test.en-de.de"):
        shutil.copy(toy / name, tmp_path)
    exact = read_lines(toy / "test.en-de.de")
    references = [f"{line} ja" if number % 2 else line for number, line in enumerate(exact)]
    write_lines(tmp_path / "test.en-de.de", references)
    for language in ("en", "fr"):
        lines = read_lines(toy / f"test.en-fr.{language}")
        rows = [
            [*(translator.symbols[0].index(f"▁{word}") for word in each.split()), 2]
            for each in lines
        ]
        write_rows(tmp_path / f"test.en-fr.{language}", rows)

    result = json.loads(run("fairseq_ext.cli", "evaluate", model, tmp_path, "--json", "--beam", 1))
    scores = result["directions"]
    assert list(scores) == ["en-de", "en-fr", "de-en"]
    assert scores["en-de"]["bleu"] == sacrebleu.corpus_bleu(exact, [references]).score
    assert scores["en-de"]["chrf"] == sacrebleu.corpus_chrf(exact, [references], word_order=2).score
    assert scores["en-fr"]["chrf"] == 100
    assert result["bleu"] == pytest.approx(sum(each["bleu"] for each in scores.values()) / 3)
    table = run(
        "fairseq_ext.cli", "evaluate", model, tmp_path, "--lang-pairs", "en-fr", "--beam", 1
    )
    assert table.splitlines()[2].split() == ["en-fr", "20", "100.00", "100.00"]
    assert "tok:13a" in table

    write_lines(tmp_path / "dict.fr.txt", ["other 1"])
    with pytest.raises(InputError, match=r"dict.fr.txt, line 1"):
        translator.evaluate(tmp_path)
    write_lines(tmp_path / "test.en-de.de", references[:-1])
    with pytest.raises(InputError, match=r"test.en-de.en, line 20"):
        translator.evaluate(tmp_path, directions="en-de")
    with pytest.raises(InputError, match="has no dev set for"):
        translator.evaluate(tmp_path, "dev")


def test_ctranslate2_takes_the_cpu_on_a_gpu_machine_without_its_cublas(model, monkeypatch, caplog):
    monkeypatch.setattr("ctranslate2.get_cuda_device_count", lambda: 1)
    monkeypatch.setattr("fairseq_ext.translating.ctranslate2_device.CUBLAS", "libabsent.so")
    assert Translator(model, engine="ctranslate2").translate("two", "en", "fr") == "deux"
    assert "using the CPU" in caplog.text
    with pytest.raises(InputError, match="pip install nvidia-cublas-cu12"):
        Translator(model, engine="ctranslate2", device="cuda")
