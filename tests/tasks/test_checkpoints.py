"""Decoding with what a checkpoint says about itself."""

import re
import shutil

import pytest
import torch

from fairseq_ext import Translator
from fairseq_ext.errors import InputError
from tests.commands import ROOT, lines_of, run, task_flags, train
from tests.corpus import write_dictionary, write_pair
from tests.driving import STOCK, decoding_task
from tests.texts import pieces, read_lines, write_lines
from tests.toy import LEARNER, TOKENS, TOY_PAIRS


def decode(command, data, path, *flags, **named):
    line = [
        *task_flags(data, pairs=None),
        "--path",
        path,
        "--cpu",
        "--max-len-b",
        12,
        "--lenpen",
        0,
    ]
    return run(command, *line, *flags, **named)


@pytest.fixture
def model(toy, tmp_path):
    """Alone in its folder."""
    return shutil.copy(toy / "checkpoint_last.pt", tmp_path)


def test_the_direction_is_all_that_decoding_needs(toy, model, tmp_path):
    output = decode(
        "generate", toy, model, "-s", "en", "-t", "fr", "--post-process", "sentencepiece"
    )
    assert lines_of(output, "D") == lines_of(output, "T") == read_lines(toy / "test.en-fr.fr")
    output = decode("interactive", tmp_path, model, "-s", "de", "-t", "en", stdin="zwei fünf\n")
    assert lines_of(output, "D") == ["two five"]
    assert "not trained on" not in output


def test_each_typed_line_may_have_its_own_direction(model, tmp_path):
    typed = "en-de two one\nen-fr\ttwo\nde-en drei vier eins\nen-de six\nde-fr eins\n\nde-fr zwei\n"
    flags = ["--buffer-size", 5, "--batch-size", 4]
    output = decode("interactive", tmp_path, model, *flags, stdin=typed)
    assert lines_of(output, "D")[:4] == ["zwei eins", "deux", "three four one", "sechs"]
    assert output.count("not trained on de-fr") == 1


def test_text_is_never_taken_for_a_direction(model, tmp_path):
    task = decoding_task(tmp_path, model, "-s", "en", "-t", "de")
    (tokens,), _ = task.get_interactive_tokens_and_lengths(["en-fr ▁two"], str)
    assert task.source_dictionary.string(tokens) == "<unk> ▁two"
    task = decoding_task(tmp_path, model)
    for line, message in (("two", "begins with its direction"), ("well-known", "are de, en, fr")):
        with pytest.raises(InputError, match=message):
            task.get_interactive_tokens_and_lengths([line], str)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--langs", "fr,en,de"], "--langs was de,en,fr in training, and is fr,en,de here"),
        (["--encoder-langtok", "tgt"], "--encoder-langtok was src in training, and is tgt here"),
        (["--lang-tok-style", "mbart"], "was multilingual in training, and is mbart here"),
        (["--lang-tok-replacing-bos-eos"], "was False in training, and is True here"),
        (["--langtoks-specs", "main,mined"], "was main in training, and is main,mined here"),
        (["--bpe", "characters"], "--bpe was sentencepiece in training, and is characters here"),
        (["-t", "es"], "unknown language es; the languages are de, en, fr"),
    ],
)
def test_flags_that_contradict_the_checkpoint_are_refused(model, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        decoding_task(tmp_path, model, "-s", "en", "-t", "de", *flags)


def test_files_that_contradict_the_checkpoint_are_refused(model, data, texts):
    direction = ["-s", "en", "-t", "de"]
    with pytest.raises(InputError, match=r"word.model in training, and .*bpe.model is another"):
        decoding_task(data, model, *direction, *pieces(texts, "bpe"))
    message = "dict.en.txt, line 1: it has 'w0', and the checkpoint has '▁"
    with pytest.raises(InputError, match=message):
        decoding_task(data, model, *direction, "--fixed-dictionary", data / "dict.en.txt")
    with pytest.raises(InputError, match=message):
        decoding_task(data, model, *direction).load_dataset("test")


def test_a_file_that_is_no_checkpoint_is_named(model, tmp_path):
    (tmp_path / "half.pt").write_bytes((tmp_path / "checkpoint_last.pt").read_bytes()[:9000])
    write_lines(tmp_path / "text.pt", ["hello"])
    for name in ("half.pt", "text.pt", "gone.pt"):
        with pytest.raises(InputError, match=name):
            decoding_task(tmp_path, tmp_path / name)


def test_averaged_checkpoints_and_ensembles(toy, model, tmp_path):
    state = torch.load(model)
    state["model"] = {name: (weight + weight * 1.01) / 2 for name, weight in state["model"].items()}
    torch.save(state, tmp_path / "average.pt")
    paths = f"{tmp_path}/average.pt:{model}"
    output = decode("interactive", tmp_path, paths, "-s", "en", "-t", "de", stdin="one six\n")
    assert lines_of(output, "D") == ["eins sechs"]

    flags = [*pieces(toy, "word"), *TOKENS, "--langs", "en,de,fr", "--max-update", 1]
    train(toy, tmp_path / "other", *flags, pairs=TOY_PAIRS, model=LEARNER)
    with pytest.raises(InputError, match=r"in one ensemble:\n  --langs was en,de,fr"):
        decoding_task(tmp_path, f"{model}:{tmp_path}/other/checkpoint_last.pt")
    output = train(toy, tmp_path, *flags, pairs=TOY_PAIRS, model=LEARNER, fails=True)
    assert "is '__de__' in" in output


def test_a_model_of_the_stock_translation_task(data, tmp_path, caplog):
    write_pair(tmp_path / "bin", "train", "en-de", 10)
    flags = [
        "--max-update",
        1,
        "--valid-subset",
        "train",
        "--bpe",
        "subword_nmt",
        "--bpe-codes",
        "gone",
    ]
    train(tmp_path / "bin", tmp_path, *flags, task="translation", pairs=None)
    translator = Translator(tmp_path / "checkpoint_last.pt", max_length=2)
    assert (translator.directions, len(translator.translate(["w1"]))) == ([("en", "de")], 1)
    assert "--bpe subword_nmt, which is left out" in caplog.text
    shutil.rmtree(tmp_path / "bin")
    with pytest.raises(InputError, match="does not hold its direction"):
        Translator(tmp_path / "checkpoint_last.pt", dictionary=data)
    assert Translator(tmp_path / "checkpoint_last.pt", dictionary=data, langs="en,de").directions


def test_a_stock_checkpoint_gives_what_it_has_and_names_the_rest(data, tmp_path):
    folder, empty = shutil.copytree(data, tmp_path / "data"), tmp_path / "empty"
    empty.mkdir()
    write_lines(tmp_path / "langs.txt", ["fr", "en", "de", "cs"])
    flags = [*TOKENS, "--lang-dict", tmp_path / "langs.txt", "--max-update", 1]
    train(folder, tmp_path, *flags, task=STOCK)
    line = [empty, tmp_path / "checkpoint_last.pt", "-s", "en", "-t", "de"]

    def framing(*more):
        task = decoding_task(*line, *more)
        dataset = task.build_dataset_for_inference([torch.tensor([2])], [1])
        return dataset[0]["source"].tolist(), dataset[0]["framing"].target_prefix

    assert framing() == ([65, 2], (66,))
    with pytest.raises(InputError, match="--encoder-langtok was src in training, and is tgt"):
        framing("--encoder-langtok", "tgt")
    (tmp_path / "langs.txt").unlink()
    with pytest.raises(InputError, match=r"does not hold its languages.*langs.txt.*--lang-dict"):
        framing()
    shutil.rmtree(folder)
    with pytest.raises(InputError, match=r"holds no dictionary.*--fixed-dictionary"):
        framing("--langs", "fr,en,de,cs")
    write_dictionary(tmp_path / "dict.txt")
    assert framing("--langs", "fr,en,de,cs", "--fixed-dictionary", tmp_path / "dict.txt")[1] == (
        66,
    )


@pytest.mark.parametrize("name", ["token_settings", "description_1"])
def test_checkpoints_of_each_format_open(tmp_path, name):
    write_dictionary(tmp_path / "dict.txt", 4)
    dictionary = tmp_path / "dict.txt" if name == "token_settings" else None
    translator = Translator(ROOT / f"tests/stored/{name}.pt", dictionary=dictionary, max_length=3)
    assert translator.symbols[1][4:] == ["w0", "w1", "w2", "w3", "__fr__", "__en__", "__de__"]
    assert list(map(str, translator.directions)) == ["en-de", "en-fr"]
    assert translator.description.tokens.choices["main"].encoder == "tgt"
    assert len(translator.translate(["w1 w2"], "en", "de")) == 1


def test_a_prefix_follows_the_language_token(toy, model, tmp_path):
    shutil.copy(toy / "test.en-de.en", tmp_path)
    write_lines(tmp_path / "test.en-de.de", ["un deux trois"] * 20)
    flags = ["-s", "en", "-t", "de", "--prefix-size", 2, "--left-pad-target", "True"]
    lines = lines_of(decode("generate", tmp_path, model, *flags), "D")
    assert all(line.startswith("un deux") for line in lines)
    # The model may choose the third word itself, but not every time.
    assert not all(line.startswith("un deux trois") for line in lines)
    (tmp_path / "test.en-de.de").unlink()
    with pytest.raises(InputError, match="need references"):
        decoding_task(tmp_path, model, *flags).load_dataset("test")


def test_only_a_forced_prefix_may_repeat_a_blocked_ngram(toy, model, tmp_path):
    shutil.copy(toy / "test.en-de.en", tmp_path)
    write_lines(tmp_path / "test.en-de.de", ["eins eins zwei"] * 20)
    flags = ["-s", "en", "-t", "de", "--prefix-size", 2, "--no-repeat-ngram-size", 1]
    lines = [line.split() for line in lines_of(decode("generate", tmp_path, model, *flags), "D")]
    assert [words[:2] for words in lines] == [["eins", "eins"]] * 20
    assert all(len(set(words)) == len(words) - 1 for words in lines)


@pytest.mark.parametrize("order", ["ordered", "unordered"])
def test_constraints_follow_the_language_token(model, tmp_path, order):
    typed = "en-de one two\tsechs\nen-de one two\nen-fr three\tun deux\nen-de four five\tvier\n"
    flags = ["--constraints", order, "--buffer-size", 4, "--batch-size", 4, "--beam", 4]
    output = decode("interactive", tmp_path, model, *flags, "--keep-inference-langtok", stdin=typed)
    first, free, third, natural = lines_of(output)
    assert first.startswith("__de__ ")
    assert "▁sechs" in first
    assert third.startswith("__fr__ ")
    assert "▁un ▁deux" in third
    assert (free, natural) == ("__de__ ▁eins ▁zwei", "__de__ ▁vier ▁fünf")


def test_references_score_as_the_same_translations_do(toy, model):
    flags = ["-s", "en", "-t", "de", "--print-alignment"]
    found, scored = (
        decode("generate", toy, model, *flags, *more) for more in ([], ["--score-reference"])
    )
    assert lines_of(scored) == lines_of(found)
    assert lines_of(scored, "A") == lines_of(found, "A")
    for lines in zip(lines_of(scored, "P"), lines_of(found, "P")):
        first, second = ([float(score) for score in line.split()] for line in lines)
        assert first == pytest.approx(second, abs=1e-2)
    for line, source in zip(lines_of(found, "A"), read_lines(toy / "test.en-de.en"), strict=True):
        sources, targets = zip(*(map(int, link.split("-")) for link in line.split()))
        assert targets == tuple(range(len(source.split())))
        assert set(sources) <= set(targets)


@pytest.mark.parametrize(
    "flags", [[], ["--sampling", "--sampling-topk", 3]], ids=["beam", "sampling"]
)
def test_every_hypothesis_of_a_list_has_the_language_token(model, tmp_path, flags):
    line = ["-s", "en", "-t", "fr", "--beam", 3, "--nbest", 3, "--keep-inference-langtok", *flags]
    output = decode("interactive", tmp_path, model, *line, stdin="one\n")
    assert len(re.findall(r"^H-0\t-[\d.e-]+\t__fr__", output, re.MULTILINE)) == 3
