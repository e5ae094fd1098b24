"""Bad input is named before training, and input as people write it is accepted."""

import os
import shutil
import struct

import pytest

from fairseq_ext.errors import InputError
from tests.commands import train
from tests.corpus import write_corpus, write_dictionary, write_pair, write_rows
from tests.driving import epoch_batches, iterator_of, loaded_task, make_task


@pytest.fixture
def copy(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data")


WEIGHTS = "'en-de': 1, 'en-fr': 1, 'cs-en'"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sampling-temperature", "0"], "--sampling-temperature: expected a number above 0"),
        (["--sampling-temperature=-1"], "expected a number above 0"),
        (["--sampling-temperature", "{0: 2}"], "expected an epoch of 1 or more"),
        (["--sampling-method", "best"], "--sampling-method is 'best', and must be one of concat"),
        (["--sampling-weights", f"{{{WEIGHTS}: -1}}"], "cs-en: expected a number of 0 or more"),
        (["--sampling-weights", f"{{{WEIGHTS}: 'nan'}}"], "cs-en: expected a number"),
        (["--sampling-weights", f"{{{WEIGHTS}: 1, 'en-xx': 1}}"], "'en-xx' is not a corpus"),
        (["--sampling-weights", f"{{{WEIGHTS}: 1, 'en-de': 1}}"], "'en-de' is listed twice"),
        (["--sampling-weights", "{'en-de': 1}"], "main:en-fr has no weight\n  main:cs-en has no"),
        (["--sampling-weights", "{'en-de': 0, 'en-fr': 0, 'cs-en': 0}"], "weight above 0"),
        (["--sampling-weights", "{'en-de': exit(3)}"], r"exit\(3\) is not a number"),
        (["--sampling-weights", "{}", "--sampling-weights-from-file", "f"], "keep one"),
        (["--sampling-weights-from-file", "nowhere.json"], "nowhere.json: No such file"),
        (["--sampling-weights", "{}", "--sampling-method", "unimax"], "sets the shares itself"),
        (
            ["--sampling-weights", "{'en-de': {1: 1, 9: 0}, 'en-fr': 0, 'cs-en': 0}"],
            "epoch 9 has no corpus",
        ),
        (["--sampling-weights", "en-de=1"], "line 1: expected a JSON or Python mapping"),
        (["--virtual-epoch-size", "0"], "--virtual-epoch-size is 0, and must be 1 or more"),
        (["--lang-pairs", "en-de,en-fr,en-de"], "more than once:\n  --lang-pairs: en-de"),
        (["--lang-pairs", "ende"], "'ende' is not a pair"),
        (["--lang-pairs", "lists/pairs.txt"], "there is no file lists/pairs.txt"),
        (["--lang-pairs", "aa-bb-cc"], "could mean aa to bb-cc or aa-bb to cc"),
        (
            ["--lang-pairs", "de-fr,en-de,cs-de"],
            "main:de-fr: neither train.*\n  main:cs-de: neither",
        ),
        (["--langs", "en,de"], "unknown language fr, cs; the languages are en, de"),
        (["--langs", "en", "--lang-dict", "f"], "keep one"),
        (["-s", "en"], "-s and -t go together"),
        (["--langtoks", "{'main': ('src.mined', None)}"], "needs the token __en_mined__"),
        (["--langtoks", "{'main': 'src'}"], "expected a pair"),
        (["--langtoks", "{'mined': ('src', None)}"], "does not have:\n  mined"),
        (["--langtoks", "{'main': ('src', None)}", "--encoder-langtok", "tgt"], "contradicts"),
        (["--extra-data", "{'mined': '.'}"], "mined has no --extra-lang-pairs"),
        (["--extra-lang-pairs", "{'mined': 'en-de'}"], "mined has no --extra-data"),
        (["--load-alignments"], "no corpus has train.align"),
        (["--dataset-impl", "huffman"], "--dataset-impl is 'huffman'"),
        (["--dataset-impl", "lazy"], "is in the mmap format"),
        (["--fix-batches-to-gpus"], "--fix-batches-to-gpus is for datasets"),
        (["--num-shards", "2"], "are for decoding"),
        (["--max-source-positions", "1"], "epoch 1 is empty"),
    ],
    ids=str,
)
def test_bad_options(data, flags, message):
    with pytest.raises(InputError, match=message):
        iterator_of(loaded_task(data, *flags))


def truncate(path):
    os.truncate(path, path.stat().st_size - 6)


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (
            "train.en-fr.fr.bin",
            truncate,
            r"fr.bin has [\d,]+ bytes, but train.en-fr.fr.idx describes",
        ),
        ("train.en-fr.fr.idx", truncate, r"fr.idx has [\d,]+ bytes, but its header announces"),
        (
            "train.en-fr.fr.idx",
            lambda p: p.write_text("some text\n" * 9),
            "fr.idx is truncated, or is not an index",
        ),
        ("train.en-fr.fr.idx", lambda p: p.write_text(""), "fr.idx is truncated"),
        (
            "train.en-fr.fr.bin",
            lambda p: p.write_bytes(b"\5\0" * (p.stat().st_size // 2)),
            "fr.bin, line 1: the sentence does not end",
        ),
        ("train.en-fr.fr.bin", os.unlink, "train.en-fr.fr.bin: No such file"),
        (
            "train.en-fr.fr.idx",
            lambda p: overwrite(p, 26 + 4 * 9, bytes(4)),
            "fr.idx, line 10: a row without",
        ),
        (
            "train.en-fr.fr",
            lambda p: write_rows(p, [[5, 2]] * 149),
            "en has 150 lines, but .*fr has 149",
        ),
        (
            "dict.fr.txt",
            lambda p: write_dictionary(p, 59),
            "dict.de.txt and .*dict.fr.txt differ: line 60 has 'w59' in one and nothing",
        ),
        (
            "dict.fr.txt",
            lambda p: p.write_text("a 1\nb\n"),
            "dict.fr.txt, line 2: 'b' is not `symbol count`",
        ),
        (
            "dict.fr.txt",
            lambda p: p.write_text("a 1\nb 1\na 2\n"),
            "line 3: 'a 2' repeats a symbol",
        ),
        (
            "dict.fr.txt",
            lambda p: p.write_bytes(b"a 1\n\xe9 1\n"),
            "dict.fr.txt, line 2: not UTF-8",
        ),
        ("dict.fr.txt", lambda p: p.write_text(""), "dict.fr.txt: the dictionary is empty"),
        ("dict.fr.txt", os.unlink, "dictionaries are missing.*\n.*dict.fr.txt"),
    ],
)
def test_damaged_files(copy, name, damage, message):
    damage(copy / name)
    with pytest.raises(InputError, match=message):
        iterator_of(loaded_task(copy))


def test_each_part_is_checked_though_the_totals_agree(tmp_path):
    for split, counts in {"train": (3, 4), "train1": (4, 3)}.items():
        for language, rows in zip(("en", "de"), counts):
            write_rows(tmp_path / f"{split}.en-de.{language}", [[5, 2]] * rows)
            write_dictionary(tmp_path / f"dict.{language}.txt")
    with pytest.raises(InputError, match=r"train.en-de.en has 3 .*\n.*train1.en-de.en has 4"):
        loaded_task(tmp_path, pairs="en-de")


def test_later_shards_are_checked_at_the_start(copy, tmp_path):
    later = write_corpus(tmp_path / "later", {"en-de": 10})
    truncate(later / "train.en-de.de.bin")
    with pytest.raises(InputError, match=r"later/train\.en-de\.de\.bin has"):
        loaded_task(f"{copy}:{later}")
    (later / "dict.en.txt").write_text("w0 1\nother 1\n")
    with pytest.raises(
        InputError, match=r"later/dict\.en\.txt differ: line 2 has 'w1' in one and 'other'"
    ):
        make_task(f"{copy}:{later}")


def test_an_id_past_the_dictionary_is_no_language_token(copy):
    write_rows(copy / "train.cs-en.en", [[5, 6, 2]] * 16 + [[5, 64, 2]] + [[5, 2]] * 13)
    with pytest.raises(InputError, match=r"train\.cs-en\.en, line 17: token id 64 is past"):
        epoch_batches(loaded_task(copy, "--decoder-langtok"), num_workers=1)


def test_a_row_outside_its_file_is_never_read(copy):
    overwrite(copy / "train.cs-en.en.idx", 26 + 4 * 30 + 8 * 4, struct.pack("<q", 2**40))
    with pytest.raises(InputError, match=r"en\.idx, line 5: the row lies outside"):
        epoch_batches(loaded_task(copy))


def test_a_weighted_empty_corpus_is_refused_and_an_unweighted_one_is_not(copy):
    write_pair(copy, "train", "cs-en", 0)
    assert epoch_batches(loaded_task(copy, "--sampling-method", "uniform"))
    with pytest.raises(InputError, match="main:cs-en has a weight, but"):
        loaded_task(copy, "--sampling-weights", f"{{{WEIGHTS}: 1}}")


@pytest.mark.parametrize(
    "text", ["en-de, en-pt-BR,", "\ufeffen-de\r\nen-pt-BR\r\n\r\n", " en-de en-pt-BR"]
)
def test_pair_lists_as_people_write_them(tmp_path, text):
    write_pair(tmp_path, "train", "en-de", 9)
    write_pair(tmp_path, "train", "pt-BR-en", 7, languages=["pt-BR", "en"])
    (tmp_path / "pairs").write_bytes(text.encode())
    for pairs in [tmp_path / "pairs"] + [text] * ("\n" not in text):
        task = loaded_task(tmp_path, pairs=pairs)
        assert (task.langs, len(task.dataset("train"))) == (["de", "en", "pt-BR"], 16)


def test_a_dictionary_as_windows_saves_it(copy):
    expected = make_task(copy).source_dictionary.symbols
    for path in copy.glob("dict.*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert make_task(copy).source_dictionary.symbols == expected


def test_padding_flags_are_parsed_and_not_evaluated(data, capsys):
    assert make_task(data, "--left-pad-source", "false").cfg.left_pad_source is False
    with pytest.raises(SystemExit):
        make_task(data, "--left-pad-source", "print(1)")
    assert "expected True or False" in capsys.readouterr().err


def test_a_pair_without_a_valid_set_is_only_skipped_there(copy, caplog):
    for path in copy.glob("valid.en-fr.*"):
        path.unlink()
    task = loaded_task(copy)
    task.load_dataset("valid")
    assert task.dataset("valid").names == ["main:en-de", "main:cs-en"]
    assert "no valid set: main:en-fr" in caplog.text
    with pytest.raises(InputError, match="no corpus has a dev set"):
        task.load_dataset("dev")


def test_a_long_validation_row_stops_the_run_before_update_1(copy, tmp_path):
    write_rows(copy / "valid.en-fr.en", [[5, 2]] * 6 + [[5] * 300 + [2]] + [[5, 2]] * 13)
    output = train(copy, tmp_path, "--max-update", 1, fails=True)
    assert "valid.en-fr.en, line 7: its lengths (301," in output.splitlines()[-1]
    assert "Traceback" not in output
    assert "begin training" not in output
    output = train(copy, tmp_path, "--max-update", 1, "--skip-invalid-size-inputs-valid-test")
    assert output.count("they are skipped") == 1
