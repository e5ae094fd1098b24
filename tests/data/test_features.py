"""The dataset of fairseq's wav2vec-U example is the oracle, wherever it is right."""

import gc
import os
import pickle

import numpy as np
import pytest
import torch
from fairseq.data import data_utils
from fairseq.examples.wav2vec.unsupervised.data import ExtractedFeaturesDataset as Original

from fairseq_ext.corpora import token_lines
from fairseq_ext.data import ExtractedFeaturesDataset, MultiCorpusDataset
from fairseq_ext.data.dictionaries import load_dictionary
from fairseq_ext.data.feature_item import frames_of
from fairseq_ext.errors import InputError
from tests.corpus import write_features
from tests.driving import assert_same


def opened(folder, kind=ExtractedFeaturesDataset, **options):
    dictionary = load_dictionary(folder / "dict.ltr.txt")
    options = {"labels": "ltr", "label_dict": dictionary, "aux_target_postfix": "km", **options}
    return kind(str(folder), "train", **options)


def everything(dataset):
    return dataset.collater([dataset[row] for row in range(len(dataset))])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False},
        {"sort_by_length": False},
        {"labels": None},
        {"aux_target_postfix": None, "min_length": 9, "max_length": 30},
    ],
    ids=str,
)
def test_equals_the_original(tmp_path, dtype, options):
    write_features(tmp_path, dtype=dtype, width=200)
    ours, original = opened(tmp_path, **options), opened(tmp_path, Original, **options)
    assert ours.sizes.tolist() == original.sizes.tolist()
    orders = []
    for dataset in (ours, original):
        with data_utils.numpy_seed(1):
            orders.append(dataset.ordered_indices().tolist())
    assert orders[0] == orders[1]
    for rows in ours.batch_by_size(orders[0], 400):
        assert_same(*(each.collater([each[row] for row in rows]) for each in (ours, original)))
        assert_same(dict(ours[rows[0]]), original[rows[0]])


def test_half_precision_on_request(tmp_path):
    write_features(tmp_path, dtype=np.float16)
    half, full = everything(opened(tmp_path, dtype=torch.float16)), everything(opened(tmp_path))
    assert_same(half["net_input"]["features"], full["net_input"]["features"].half())


def test_auxiliary_targets_are_filtered_with_their_features(tmp_path):
    write_features(tmp_path, shortest=0)
    lines = (tmp_path / "train.km").read_text().split("\n")
    dataset = opened(tmp_path, max_length=30)
    assert dataset.skipped == 60 - len(dataset) > 0
    for row in range(len(dataset)):
        item = dataset[row]
        assert item["aux_target"].tolist() == list(map(int, lines[dataset.line_of(row)].split()))
        assert len(item["aux_target"]) == len(item["features"])


def test_items_are_lazy_and_private_also_in_a_mix(tmp_path):
    dataset = opened(write_features(tmp_path, width=200))
    expected = everything(dataset)["net_input"]["features"].clone()
    mix = MultiCorpusDataset({"a": dataset, "b": opened(tmp_path)}, [1, 1], 1)
    item = mix[0]
    assert "features" in item
    assert np.shares_memory(frames_of(item), dataset.sets[0].frames)
    item["features"].fill_(7)
    assert pickle.loads(pickle.dumps(item))["features"][0, 0] == 7
    batch = mix.collater([item, mix[60]])["net_input"]["features"]
    assert (batch[0] == 7).all()
    assert torch.equal(batch[1], expected[0, : batch.shape[1]])
    assert torch.equal(everything(dataset)["net_input"]["features"], expected)


def test_memory_is_reused_only_after_its_last_view_has_died(tmp_path):
    dataset = opened(write_features(tmp_path, width=200))
    expected = everything(dataset)["net_input"]["features"].clone()
    first = everything(dataset)["net_input"]["features"].fill_(9)
    view, address = first[3, 1:], first.data_ptr()
    del first
    gc.collect()
    second = everything(dataset)["net_input"]["features"]
    assert (view == 9).all()
    del view
    third = everything(dataset)["net_input"]["features"]
    assert third.data_ptr() == address
    assert torch.equal(third, expected)
    assert torch.equal(second, expected)


def test_the_dictionary_is_frozen_and_unknown_labels_are_counted(tmp_path, caplog):
    write_features(tmp_path, rows=2)
    (tmp_path / "train.ltr").write_text("a new b\nalso-quite-new new\n")
    dataset = opened(tmp_path)
    assert everything(dataset)["target"].tolist() == [[5, 3, 6], [3, 3, 1]]
    assert (len(dataset.label_dict), dataset.unknown_labels) == (9, 3)
    assert "3 of 5 labels are not in the dictionary" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text + "\n \n",
        lambda text: text.rstrip("\n"),
        lambda text: text.replace(" ", "\t\xa0").replace("\n", " \n"),
    ],
)
@pytest.mark.parametrize("cached", [False, True])
def test_files_as_people_save_them(tmp_path, change, cached, monkeypatch):
    expected = everything(opened(write_features(tmp_path)))
    monkeypatch.setattr(token_lines, "CHUNK", 50)
    monkeypatch.setattr(token_lines, "TABLE_BITS", 3)
    monkeypatch.setattr(token_lines, "SMALLEST_CACHED_FILE", 0 if cached else 2**30)
    for suffix in ("lengths", "ltr", "km"):
        path = tmp_path / f"train.{suffix}"
        path.write_bytes(change(path.read_text(encoding="utf-8")).encode())
    assert_same(everything(opened(tmp_path)), expected)


def test_labels_are_cached_for_their_file_and_dictionary(tmp_path, monkeypatch):
    parsed, parse = [], token_lines._parse
    monkeypatch.setattr(token_lines, "SMALLEST_CACHED_FILE", 0)
    monkeypatch.setattr(
        token_lines, "_parse", lambda path, how: parsed.append(path) or parse(path, how)
    )
    write_features(tmp_path)
    assert_same(everything(opened(tmp_path)), everything(opened(tmp_path)))
    assert len(parsed) == 3
    (tmp_path / "dict.ltr.txt").write_text("b 1\n")
    assert set(everything(opened(tmp_path))["target"].unique().tolist()) == {1, 3, 4}
    assert len(parsed) == 4


def set_line(number, text):
    def damage(path):
        lines = path.read_bytes().split(b"\n")
        lines[number - 1 : number] = text
        path.write_bytes(b"\n".join(lines))

    return damage


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("npy", lambda p: np.save(p, np.zeros(5, np.float32)), r"has the shape \(5,\)"),
        ("npy", lambda p: np.save(p, np.asfortranarray(np.load(p))), "Fortran order"),
        ("npy", lambda p: np.save(p, np.zeros((5, 2), np.int64)), "holds int64"),
        ("npy", lambda p: np.save(p, np.array([[{}]])), "holds pickled objects"),
        ("npy", lambda p: p.write_bytes(pickle.dumps([1])), "is not an array"),
        ("npy", lambda p: os.truncate(p, 999), "has 999 bytes, but its header announces"),
        ("npy", lambda p: np.save(p, np.load(p)[:100]), r"sums to 1,\d+ frames, but .* has 100"),
        ("lengths", set_line(40, [b"12.5"]), "line 40: expected a whole number"),
        ("lengths", set_line(40, [b"-3"]), "line 40: expected one number of frames"),
        ("lengths", set_line(40, [b""]), "line 40: expected one number of frames"),
        ("lengths", set_line(40, [b"9" * 30]), "line 40: expected a whole number"),
        ("ltr", os.unlink, "No such file"),
        ("ltr", set_line(3, []), "line 60: the file ends, but .* has 60 utterances"),
        ("ltr", set_line(3, [b"a", b"b"]), "line 61: the file goes on"),
        ("ltr", set_line(50, [b"\xdf"]), "line 50: not UTF-8"),
        ("ltr", set_line(50, [b"a " * 3000]), "line 50: longer than the limit"),
        ("km", set_line(33, [b"1 two 3"]), "line 33: expected a whole number .* 'two'"),
    ],
)
def test_damaged_files_are_named(tmp_path, suffix, damage, message, monkeypatch):
    monkeypatch.setattr(token_lines, "CHUNK", 64)
    monkeypatch.setattr(token_lines, "LONGEST_LINE", 1000)
    damage(write_features(tmp_path) / f"train.{suffix}")
    with pytest.raises(InputError, match=message) as error:
        opened(tmp_path)
    assert f"train.{suffix}" in str(error.value)
