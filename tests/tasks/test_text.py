"""Tasks that read text, against the same text after SentencePiece and fairseq-preprocess."""

import gzip
import logging
import lzma
import pickle
import shutil

import numpy as np
import pytest
import sentencepiece

from fairseq_ext.errors import InputError
from tests.commands import ROOT, checkpoint, lines_of, run, task_flags, train, weights
from tests.driving import assert_same, epoch_batches, ids_of, iterator_of, loaded_task, make_task
from tests.texts import TEXT_PAIRS, lines_in, pieces, read_lines, write_lines

ODD_LINES = [
    "漢字 unknown ☃☃ here",
    "a\x85b\u2028c\rd",
    "__de__ <unk> </s>",
    " spaced\t out ",
    "o\x01",
]


@pytest.fixture
def folder(texts, tmp_path):
    return shutil.copytree(texts, tmp_path / "text")


def text_task(folder, *flags, pairs=TEXT_PAIRS, kind="unigram", models=None):
    return loaded_task(folder, *pieces(models or folder, kind), *flags, pairs=pairs)


def rows_of(task, split="train"):
    items = map(task.dataset(split).__getitem__, range(len(task.dataset(split))))
    return [(item["source"].tolist(), item["target"].tolist()) for item in items]


def assert_same_batches(ours, theirs):
    for batch, wanted in zip(epoch_batches(ours), epoch_batches(theirs), strict=True):
        assert_same(batch, wanted)


def split_into_pieces(folder, kind, destination):
    model = sentencepiece.SentencePieceProcessor(str(folder / f"{kind}.model"))
    destination.mkdir()
    for path in folder.glob("train.en-de.*"):
        write_lines(
            destination / path.name, map(" ".join, model.encode(read_lines(path), out_type=str))
        )
    return destination


def preprocess(text, destination, *flags):
    line = ["-s", "en", "-t", "de", "--trainpref", text / "train.en-de", "--joined-dictionary"]
    run("preprocess", *line, "--destdir", destination, *flags)
    return destination


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_ids_equal_those_of_sentencepiece_and_fairseq_preprocess(folder, tmp_path, kind):
    """That dictionary lists the text of unknown pieces too."""
    for language in ("en", "de"):
        path = folder / f"train.en-de.{language}"
        write_lines(path, ODD_LINES + read_lines(path))
    split = split_into_pieces(folder, kind, tmp_path / "pieces")
    binarized = preprocess(split, tmp_path / "bin")
    flags = ["--fixed-dictionary", binarized / "dict.en.txt", "--encoder-langtok", "tgt"]
    wanted = loaded_task(binarized, *flags, pairs="en-de")
    assert "☃☃" in wanted.source_dictionary
    assert_same_batches(text_task(folder, *flags, pairs="en-de", kind=kind), wanted)
    assert_same_batches(loaded_task(split, *flags, pairs="en-de"), wanted)
    assert_same_batches(text_task(split, *flags, "--dataset-impl", "raw", pairs="en-de"), wanted)


def test_the_dictionary_comes_from_the_model(folder, caplog):
    write_lines(folder / "train.en-fr.fr", ["é ☃"] * 100)
    with caplog.at_level(logging.INFO):
        task = text_task(folder)
    listed = [line.split("\t")[0] for line in read_lines(folder / "unigram.vocab")]
    assert task.source_dictionary.symbols[4:] == [*listed[3:], "__de__", "__en__", "__fr__"]
    target = rows_of(task)[-1][1]
    rate = f"{1 / (len(target) - 1):.2%}"
    assert target.count(task.target_dictionary.unk()) == 1
    assert f"train.en-fr.en: 100 lines, unknown tokens 0.00% and {rate}; do the" in caplog.text


def test_text_never_becomes_a_language_token(tmp_path):
    write_lines(tmp_path / "dict.txt", ["a 1"])
    for language in ("en", "de"):
        write_lines(tmp_path / f"train.en-de.{language}", ["a __de__"])
    task = loaded_task(tmp_path, "--fixed-dictionary", tmp_path / "dict.txt", pairs="en-de")
    assert rows_of(task) == [([4, 3, 2], [4, 3, 2])]


def test_another_of_fairseqs_tokenizers(tmp_path):
    write_lines(tmp_path / "dict.txt", ["a 1", "b 1", "▁ 1"])
    for language in ("en", "de"):
        write_lines(tmp_path / f"train.en-de.{language}", ["ab  a"])
    flags = ["--fixed-dictionary", tmp_path / "dict.txt", "--bpe", "characters"]
    assert rows_of(loaded_task(tmp_path, *flags, pairs="en-de"))[0][0] == [4, 5, 6, 6, 4, 2]
    task = loaded_task(tmp_path, *flags, "--tokenizer", "space", pairs="en-de")
    assert rows_of(task)[0][0] == [4, 5, 6, 4, 2]


@pytest.mark.parametrize(
    ("suffix", "saved"),
    [
        ("", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")),
        ("", lambda text: text[:-1]),
        ("", lambda text: text + b"\n \n"),
        (".gz", gzip.compress),
        (".xz", lzma.compress),
    ],
)
def test_files_as_people_save_them(texts, folder, suffix, saved):
    path = folder / "train.en-de.de"
    content = saved(path.read_bytes())
    path.unlink()
    path.with_name(path.name + suffix).write_bytes(content)
    assert_same_batches(text_task(folder), text_task(texts))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("de", b"a\n" * 299, r"en-de.en, line 300: .*en-de.de has no such line; .* 300 and 299"),
        ("de", b"a\nb\ncaf\xe9\n", r"train.en-de.de, line 3: not UTF-8"),
        ("de", "a\n".encode("utf-16"), r"train.en-de.de, line 1: not UTF-8"),
        ("de", b"a\n" + b"b\r" * 2**20, r"train.en-de.de, line 2: longer than the limit of 1 MB"),
        ("de", b"a\r" * 300, r"train.en-de.de, line 1: all its lines end with CR alone"),
        ("de.gz", gzip.compress(b"a\n" * 300)[:-9], r"train.en-de.de.gz.*cannot unpack"),
        ("de.xz", b"plain text, in spite of its name\n", r"train.en-de.de.xz.*cannot unpack"),
    ],
    ids=range(7),
)
def test_bad_text_is_named_by_file_and_line(folder, name, content, message):
    (folder / "train.en-de.de").unlink()
    (folder / f"train.en-de.{name}").write_bytes(content)
    with pytest.raises(InputError, match=message):
        text_task(folder)


def test_a_mix_file_names_two_files_or_one_with_columns(texts, folder):
    rows = zip(*(read_lines(texts / f"train.en-de.{language}") for language in ("en", "de")))
    write_lines(folder / "news.tsv", map("\t".join, rows))
    mix = folder / "mix.yaml"
    mix.write_text(
        "corpora:\n- {direction: [en-de, de-en], files: news.tsv}\n- direction: en-fr\n"
        "  files:\n    train: [train.en-fr.en, train.en-fr.fr]\n"
        "    valid: [valid.en-fr.en, valid.en-fr.fr]"
    )
    task = text_task(mix, pairs=None, models=texts)
    assert_same_batches(task, text_task(texts, pairs="en-de,de-en,en-fr"))
    task.load_dataset("valid")
    assert task.dataset("valid").names == ["main:en-fr"]

    write_lines(folder / "news.tsv", ["a\tb", "", "a\tb\tc"])
    with pytest.raises(InputError, match=r"news.tsv, line 3: expected 2 columns .* found 3"):
        text_task(mix, pairs=None, models=texts)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("direction: en-de, files: [bpe.model, gone]", "line 2: there is no file .*gone"),
        ("direction: en-de, path: bpe.model", "name text files with `files:`"),
        ("direction: en-de, path: ., files: bpe.model", "both a path and files"),
        ("direction: [en-de, en-fr], files: bpe.model", "hold en-de and de-en, and no more"),
        ("direction: en-de, files: {valid: bpe.model}", "its files in the mix file have no train"),
    ],
)
def test_bad_files_in_a_mix_file(folder, entry, message):
    (folder / "mix.yaml").write_text(f"corpora:\n- {{{entry}}}")
    with pytest.raises(InputError, match=message):
        text_task(folder / "mix.yaml", pairs=None, models=folder)


def test_binarized_files_come_first_and_mix_with_text(folder, tmp_path, caplog):
    wanted = text_task(folder)
    symbols = wanted.source_dictionary.symbols[4:-3]
    write_lines(tmp_path / "dict.txt", (f"{symbol} 1" for symbol in symbols))
    split = split_into_pieces(folder, "unigram", tmp_path / "pieces")
    preprocess(split, folder, "--srcdict", tmp_path / "dict.txt")
    write_lines(folder / "train.en-de.en", ["never read"])
    with caplog.at_level(logging.INFO):
        assert_same_batches(text_task(folder), wanted)
    assert "train.en-de.en is binarized, so the text" in caplog.text
    (folder / "dict.de.txt").unlink()
    with pytest.raises(InputError, match=r"dictionaries are missing(.|\n)*dict.de.txt"):
        text_task(folder)


def test_an_empty_side_is_dropped_in_training_and_keeps_its_place_elsewhere(folder, caplog):
    for split in ("train", "valid"):
        for language, row in (("en", 3), ("de", 7)):
            lines = read_lines(folder / f"{split}.en-de.{language}")
            write_lines(
                folder / f"{split}.en-de.{language}", [*lines[:row], " ", *lines[row + 1 :]]
            )
    with caplog.at_level(logging.INFO):
        task = text_task(folder, "--decoder-langtok")
    assert "2 dropped for an empty side" in caplog.text
    assert sorted(ids_of(epoch_batches(task))) == [n for n in range(400) if n not in (3, 7)]
    task.load_dataset("valid")
    batches = epoch_batches(task, split="valid", ignore_invalid_inputs=False)
    assert sorted(ids_of(batches)) == list(range(40))


def test_a_dictionary_that_lists_special_symbols(folder, caplog):
    path = folder / "dict.txt"
    write_lines(path, ["<unk> 0", "a 1"])
    with pytest.raises(InputError, match=r"dict.txt, line 1: .* lists a special symbol"):
        text_task(folder, "--fixed-dictionary", path)
    write_lines(path, ["<unk> 0 #fairseq:overwrite", "a 1"])
    text_task(folder, "--fixed-dictionary", path)
    assert "dict.txt, line 1: <unk> is listed again, and takes id 4" in caplog.text


SAMPLED = ["--subword-samples", 3, "--encoder-langtok", "src"]


def sources_in_epoch(task, epoch):
    rows = {}
    for batch in epoch_batches(task, epoch, max_tokens=128):
        tokens = batch["net_input"]["src_tokens"]
        assert max(tokens.numel(), batch["target"].numel()) <= 128
        for number, row in zip(batch["id"].tolist(), tokens):
            assert number not in rows
            rows[number] = task.source_dictionary.string(row[row != 1][1:])
    return [rows[number] for number in range(400)]


def test_subword_sampling_moves_through_its_tokenizations(texts, folder, caplog):
    with caplog.at_level(logging.INFO):
        task = text_task(texts, *SAMPLED)
    assert "subword sampling pads up to" in caplog.text
    epochs = [sources_in_epoch(task, epoch) for epoch in (1, 2, 3, 4)]
    assert epochs[0] == epochs[3]
    assert len(set(map(tuple, epochs))) == 3
    lines = read_lines(texts / "train.en-de.en") + read_lines(texts / "train.en-fr.en")
    for rows in epochs:
        assert [row.replace(" ", "").replace("▁", " ").strip() for row in rows] == lines
    assert sources_in_epoch(text_task(folder, *SAMPLED), 2) == epochs[1]
    copy = pickle.loads(pickle.dumps(task.dataset("train")))
    copy.set_epoch(2)
    assert task.source_dictionary.string(copy[5]["source"][1:]) == epochs[1][5]


def test_subword_samples_follow_the_models_probabilities(texts, tmp_path):
    model, line = sentencepiece.SentencePieceProcessor(str(texts / "unigram.model")), "theing ster"
    for language in ("en", "de"):
        write_lines(tmp_path / f"train.en-de.{language}", [line] * 3000)
    flags = ["--subword-samples", 2, "--subword-nbest", 4, "--sentencepiece-alpha", 0.3]
    task = text_task(tmp_path, *flags, pairs="en-de", models=texts)
    drawn = [task.source_dictionary.string(source) for source, _ in rows_of(task)]
    splits = model.nbest_encode(line, nbest_size=4)
    odds = np.exp([0.3 * sum(model.get_score(split)) for split in splits])
    shares = [drawn.count(" ".join(model.id_to_piece(split))) / 3000 for split in splits]
    assert shares == pytest.approx(odds / odds.sum(), abs=0.03)


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("bpe", SAMPLED, r"needs a unigram model, and .*bpe.model is a BPE model"),
        ("unigram", ["--sentencepiece-enable-sampling"], "use --subword-samples"),
        ("unigram", [*SAMPLED, "--subword-nbest", 1], "--subword-nbest is 1"),
        ("gone", [], "gone.model: No such file"),
    ],
)
def test_tokenizer_options_that_cannot_work_are_refused(texts, kind, flags, message):
    with pytest.raises(InputError, match=message):
        text_task(texts, *flags, kind=kind)


def test_subword_sampling_of_binarized_data_is_refused(data):
    with pytest.raises(InputError, match="--subword-samples needs text"):
        loaded_task(data, *SAMPLED)


def test_a_language_model_reads_text(texts, tmp_path):
    lines = [*lines_in("en", 50), "", *lines_in("en", 30, seed=1)]
    write_lines(tmp_path / "train.txt", lines)
    flags = [*pieces(texts), "--tokens-per-sample", 16]
    task = loaded_task(tmp_path, *flags, task="multi_corpus", pairs=None)
    model = sentencepiece.SentencePieceProcessor(str(texts / "unigram.model"))
    wanted = [piece for row in model.encode(lines, out_type=str) for piece in (*row, "</s>")]
    dataset = task.dataset("train")
    ids = np.concatenate([dataset[block]["target"] for block in range(len(dataset))])
    assert [task.dictionary[number] for number in ids] == wanted
    assert iterator_of(task).first_batch["target"].shape[1] <= 16


def test_training_with_sampled_subwords_resumes_exactly_and_decodes_text(folder, tmp_path):
    flags = [*pieces(folder), *SAMPLED]
    train(folder, tmp_path / "whole", *flags, "--max-epoch", 2, pairs=TEXT_PAIRS)
    updates = checkpoint(tmp_path / "whole")["optimizer_history"][-1]["num_updates"]
    for stop in (updates - 5, updates):
        train(folder, tmp_path / "parts", *flags, "--max-update", stop, pairs=TEXT_PAIRS)
    assert_same(weights(tmp_path / "parts"), weights(tmp_path / "whole"))

    sources = read_lines(folder / "test.en-de.en")
    write_lines(folder / "test.en-de.en", [*sources[:4], "", *sources[5:]])
    line = [*task_flags(folder, pairs=TEXT_PAIRS), *flags, "-s", "en", "-t", "de", "--max-len-b", 9]
    line += ["--path", tmp_path / "whole/checkpoint_last.pt", "--cpu"]
    output = run("generate", *line)
    assert lines_of(output, "T") == read_lines(folder / "test.en-de.de")
    (folder / "test.en-de.de").unlink()
    alone = run("generate", *line)
    assert len(lines_of(alone, "D")) == 12
    assert lines_of(alone, "D") == lines_of(output, "D")


def test_hydra_trains_from_text(texts, tmp_path):
    run(
        "hydra_train",
        *("--config-dir", ROOT / "configs", "--config-name", "multilingual", "model=tiny"),
        *("hardware=cpu", f"task.data={texts}", "task.lang_pairs=[en-de]", "+bpe=sentencepiece"),
        *(f"bpe.sentencepiece_model={texts}/bpe.model", "optimization.max_update=2"),
        cwd=tmp_path,
    )
    rows = checkpoint(tmp_path / "checkpoints")["model"]["encoder.embed_tokens.weight"]
    assert len(rows) == len(
        make_task(texts, *pieces(texts, "bpe"), pairs="en-de").source_dictionary
    )
