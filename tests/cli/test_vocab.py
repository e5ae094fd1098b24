from collections import Counter

import pytest
import sentencepiece

from fairseq_ext.corpora.balanced_text import BalancedText
from fairseq_ext.mix.spec import TextFile
from tests.commands import run
from tests.driving import make_task
from tests.texts import TEXT_PAIRS, pieces, read_lines, write_lines


def vocab(*arguments, **named):
    return run("fairseq_ext.cli", "vocab", *arguments, **named)


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_the_model_and_its_dictionary_have_the_same_ids(texts, tmp_path, kind):
    line = [texts, tmp_path / kind, "--lang-pairs", TEXT_PAIRS, "--size", 60, "--model-type", kind]
    assert "56 pieces and 4 special symbols" in vocab(*line)
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / f"{kind}.model"))
    for flags in (pieces(tmp_path, kind), ["--fixed-dictionary", tmp_path / f"{kind}.dict.txt"]):
        dictionary = make_task(texts, *flags, pairs=TEXT_PAIRS).source_dictionary
        assert dictionary.symbols[:-3] == model.id_to_piece(list(range(60)))
    assert model.unk_id() not in model.encode(" ".join(read_lines(texts / "test.en-fr.fr")))
    assert "pass --overwrite" in vocab(*line, fails=True)


@pytest.mark.parametrize(("temperature", "ratio"), [(1, 100), (2, 10), (1e9, 1)])
def test_languages_are_balanced_by_temperature(tmp_path, temperature, ratio):
    for language, lines in (("en", 50_000), ("cs", 500)):
        write_lines(tmp_path / language, (f"{language} line {n}" for n in range(lines)))
    files = [TextFile(str(tmp_path / language), None, language) for language in ("en", "cs")]
    drawn = dict(BalancedText(files, temperature, 10_100, seed=1).counted_lines())
    totals = Counter()
    for line, count in drawn.items():
        totals[line[:2]] += count
    assert totals.total() == 10_100
    assert totals["en"] / totals["cs"] == pytest.approx(ratio, rel=0.01)
    assert {count for line, count in drawn.items() if line.startswith("en")} == {1}
    assert max(int(line.split()[2]) for line in drawn) > 49_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "for translation, give --lang-pairs"),
        (["--lang-pairs", "en-de", "--size", 5], "Vocabulary size is smaller"),
        (["--lang-pairs", "en-de", "--temperature", 0], "--temperature: expected a number"),
    ],
)
def test_bad_arguments_are_explained(texts, tmp_path, flags, message):
    assert message in vocab(texts, tmp_path / "joint", *flags, fails=True)
    assert not list(tmp_path.iterdir())
