"""Figures for each direction in validation."""

import json
import re
import shutil
import sys

import pytest
import sacrebleu
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fairseq_ext import Translator
from fairseq_ext.decoding.scores import Scorer
from tests.commands import PLUGIN, SMALL_MODEL, checkpoint, run, task_flags, train
from tests.corpus import write_corpus
from tests.texts import read_lines, write_lines
from tests.toy import LEARNER, TOY_PAIRS

BLEU = ["--eval-bleu", "--eval-bleu-args", '{"beam": 2, "max_len_b": 8}']
NEEDS_MECAB = pytest.mark.skipif(sys.version_info >= (3, 15), reason="mecab-python3 has no build")


def validate(folder, toy, save_dir, *flags, pairs=TOY_PAIRS, ranks=1, **named):
    """The toy model's figures, after an update that changes nothing."""
    line = [*task_flags(folder, pairs=pairs), *SMALL_MODEL, *LEARNER, "--lr", 0, "--max-update", 1]
    line += ["--finetune-from-model", toy / "checkpoint_last.pt", "--save-dir", save_dir]
    line += ["--distributed-world-size", ranks, "--max-tokens-valid", 40, "--log-format", "json"]
    return run("train", *line, *flags, **named)


def figures(output):
    stats = json.loads(re.search(r'\{"epoch": 1, "valid_loss.*', output)[0])
    return {key.removeprefix("valid_"): float(value) for key, value in stats.items()}


@pytest.fixture
def noisy(toy, tmp_path):
    """The references have words that the model cannot spell, so that no score is 100."""
    folder = shutil.copytree(toy, tmp_path / "text", ignore=shutil.ignore_patterns("*.pt"))
    for name, step in (("en-de.de", 3), ("en-fr.fr", 5)):
        lines = read_lines(folder / f"valid.{name}")
        lines[::step] = [f"{line}, naïve!" for line in lines[::step]]
        write_lines(folder / f"valid.{name}", lines)
    return folder


def sacrebleu_figures(folder, toy, most=None):
    translator, wanted = Translator(toy / "checkpoint_last.pt", beam=2), {}
    for source, target in translator.directions:
        pair = "en-fr" if target == "fr" else "en-de"
        lines, references = (
            read_lines(folder / f"valid.{pair}.{each}")[:most] for each in (source, target)
        )
        texts = translator.translate(lines, source, target)
        wanted[f"bleu_{source}-{target}"] = sacrebleu.corpus_bleu(texts, [references]).score
        wanted[f"chrf_{source}-{target}"] = sacrebleu.corpus_chrf(
            texts, [references], word_order=2
        ).score
    for name in ("bleu", "chrf"):
        wanted[name] = sum(value for key, value in wanted.items() if key.startswith(f"{name}_")) / 3
    return wanted


@pytest.mark.parametrize(("ranks", "most"), [(1, None), (2, 17)])
def test_scores_equal_sacrebleus_and_losses_add_up(noisy, toy, tmp_path, ranks, most):
    flags = [*BLEU, "--best-checkpoint-metric", "chrf_en-fr", "--maximize-best-checkpoint-metric"]
    flags += ["--eval-bleu-max-sentences", most] if most else ["--eval-bleu-print-samples"]
    output = validate(noisy, toy, tmp_path, *flags, ranks=ranks)
    stats, wanted = figures(output), sacrebleu_figures(noisy, toy, most)
    assert {key: stats[key] for key in wanted} == pytest.approx(wanted, abs=0.006)
    assert 0 < stats["bleu_en-de"] < stats["bleu_en-fr"] < 100
    assert checkpoint(tmp_path)["extra_state"]["best"] == stats["chrf_en-fr"]
    assert "tok:13a" in output
    assert ("en-de example reference: " in output) == (most is None)

    tokens = {
        pair: sum(
            len(line.split()) + 2 - line.count("naïve")
            for line in read_lines(noisy / f"valid.{name}")
        )
        for pair, name in (("en-de", "en-de.de"), ("en-fr", "en-fr.fr"), ("de-en", "en-de.en"))
    }
    total = sum(stats[f"loss_{pair}"] * count for pair, count in tokens.items())
    assert total / sum(tokens.values()) == pytest.approx(stats["loss"], abs=0.002)
    assert stats["loss_en-de"] > stats["loss_en-fr"]
    assert stats["ppl_en-de"] == pytest.approx(2 ** stats["loss_en-de"], abs=0.02)


def test_a_detokenizer_treats_translations_and_references_alike(toy, tmp_path):
    flags = [
        *BLEU,
        "--eval-bleu-detok",
        "shouting",
        "--eval-bleu-print-samples",
        "--user-dir",
        PLUGIN,
    ]
    output = validate(toy, toy, tmp_path, *flags, pairs="en-de")
    samples = re.findall("example (?:hypothesis|reference): (.*)", output)
    assert samples == [read_lines(toy / "valid.en-de.de")[0].upper()] * 2
    line = [*task_flags(toy, pairs="en-de"), "--path", tmp_path / "checkpoint_last.pt", "--cpu"]
    assert " bleu_en-de " in run(
        "validate", *line, "--user-dir", PLUGIN, "--max-tokens", 99, "--log-format", "simple"
    )


def test_many_directions_leave_the_line_short_and_reach_tensorboard(tmp_path):
    sizes = {f"en-l{number}": 10 for number in range(8)}
    data = write_corpus(tmp_path / "data", sizes, longest=6)
    flags = [*BLEU, "--eval-bleu-max-sentences", 2, "--best-checkpoint-metric", "loss_en-l3"]
    flags += ["--max-epoch", 2, "--tensorboard-logdir", tmp_path / "board", "--decoder-langtok"]
    output = train(data, tmp_path, *flags, pairs=",".join(sizes))
    line = re.findall("valid on 'valid' subset.*", output)[-1]
    assert re.findall(r"\w+_en-l\d", line) == ["loss_en-l3", "best_loss_en-l3"]
    assert re.search(r"\| bleu [\d.]+ \| chrf [\d.]+", line)
    assert re.search(r"^en-l7( +[\d.]+){4}$", output, re.MULTILINE)
    tags = EventAccumulator(str(tmp_path / "board/valid")).Reload().Tags()["scalars"]
    assert {f"{name}_{pair}" for name in ("loss", "ppl", "bleu", "chrf") for pair in sizes} < set(
        tags
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--eval-bleu-print-samples"], "these options need --eval-bleu"),
        (["--eval-bleu", "--eval-bleu-args", '{"beams": 2}'], "has no such options:\n  beams"),
        ([*BLEU, "--eval-bleu-remove-bpe", "spm"], "'spm' is no way to join subwords"),
        ([*BLEU, "--best-checkpoint-metric", "bleu"], "add --maximize-best-checkpoint-metric"),
        (["--best-checkpoint-metric", "bleu"], "needs --eval-bleu"),
        (["--best-checkpoint-metric", "loss_en-es"], "valid has only en-de, en-fr, cs-en"),
    ],
)
def test_options_that_cannot_work_stop_the_run_before_it_starts(data, tmp_path, flags, message):
    output = train(data, tmp_path, *flags, fails=True)
    assert message in output
    assert "begin training" not in output


@pytest.mark.parametrize(
    ("language", "tokenizer"),
    [
        ("zh_CN", "zh"),
        ("zho_Hant", "zh"),
        pytest.param("ja_XX", "ja-mecab", marks=NEEDS_MECAB),
        ("ko", "ko-mecab"),
        ("kok", "13a"),
    ],
)
def test_the_bleu_tokenizer_suits_the_language(language, tokenizer):
    texts, references = ["私は東京に行きたいと思います"], ["私は東京に行きたいと言います"]
    scores = Scorer(language).score(texts, references)
    assert f"tok:{tokenizer}" in scores.bleu_signature
    assert scores.bleu == sacrebleu.corpus_bleu(texts, [references], tokenize=tokenizer).score
