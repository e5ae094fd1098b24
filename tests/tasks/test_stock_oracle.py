"""The stock task says what batches, dictionaries and epochs must be."""

import itertools
from functools import partialmethod
from unittest import mock

import numpy as np
import pytest
import torch

from tests.corpus import SIZES, write_corpus, write_dictionary, write_pair, write_rows
from tests.driving import OURS, STOCK, assert_same, epoch_batches, ids_of, loaded_task, make_task

BOTH_TOKENS = ["--encoder-langtok", "src", "--decoder-langtok"]
TOKEN_MODES = [
    [],
    ["--encoder-langtok", "tgt"],
    ["--decoder-langtok"],
    [*BOTH_TOKENS, "--lang-tok-style", "mbart"],
    [*BOTH_TOKENS, "--lang-tok-replacing-bos-eos"],
    ["--decoder-langtok", "--lang-tok-replacing-bos-eos"],
    ["--encoder-langtok", "tgt", "--lang-tok-replacing-bos-eos"],
    ["--langtoks", "{'main': ('src.mined', 'tgt')}", "--langtoks-specs", "main,mined"],
]


def stock_batch(stock, ids):
    """Under `concat`, the stock dataset's index is our id."""
    dataset = stock.dataset("train")
    # Stock leaves rows of equal length in an order that is not defined, so define it.
    with mock.patch.object(torch.Tensor, "sort", partialmethod(torch.Tensor.sort, stable=True)):
        return dataset.collater([dataset[row] for row in ids.tolist()])


def assert_batches_equal_stock(data, *flags, **named):
    ours, stock = (loaded_task(data, *flags, task=task, **named) for task in (OURS, STOCK))
    offsets = torch.from_numpy(ours.dataset("train").offsets)
    batches = epoch_batches(ours)
    assert sorted(ids_of(batches)) == list(range(len(stock.dataset("train"))))
    for batch in batches:
        lengths = batch["net_input"]["src_lengths"]
        assert (lengths[:-1] >= lengths[1:]).all()
        # The stock collater may order rows of equal length by corpus, so do that first.
        corpus = batch.pop("corpus_id")
        order = torch.argsort(corpus - lengths * len(offsets), stable=True)
        if "--lang-tok-replacing-bos-eos" in flags:
            corpus = corpus[order]
            for part in (batch, batch["net_input"]):
                part.update({k: v[order] for k, v in part.items() if torch.is_tensor(v)})
        expected = stock_batch(stock, batch["id"])
        if "alignments" in batch and "alignments" not in expected:
            assert (len(batch.pop("alignments")), batch.pop("align_weights").item()) == (1, 0)
        assert_same({**batch, "id": batch["id"] - offsets[corpus]}, expected)


@pytest.mark.parametrize("tokens", TOKEN_MODES, ids=" ".join)
@pytest.mark.parametrize("sides", list(itertools.product(["True", "False"], repeat=2)), ids=str)
def test_batches_equal_stock_in_every_token_and_padding_mode(data, tokens, sides):
    flags = [*tokens, "--left-pad-source", sides[0], "--left-pad-target", sides[1]]
    if sides[1] == "True" and {"--decoder-langtok", "--lang-tok-replacing-bos-eos"} <= {*tokens}:
        # Stock cannot do this. The language token must still be each row's first input.
        task = loaded_task(data, *flags, pairs="en-de")
        for batch in epoch_batches(task):
            for row in batch["net_input"]["prev_output_tokens"]:
                assert task.target_dictionary[row[row != 1][0]] == "__de__"
    else:
        assert_batches_equal_stock(data, *flags)


def test_either_order_of_a_pair_and_several_parts(tmp_path):
    write_pair(tmp_path, "train", "de-en", 40)
    write_pair(tmp_path, "train1", "en-de", 25)
    write_pair(tmp_path, "train2", "de-en", 7)
    assert_batches_equal_stock(tmp_path, *BOTH_TOKENS, pairs="en-de,de-en")


def test_truncated_sources_equal_stock(data):
    assert_batches_equal_stock(data, "--truncate-source", "--max-source-positions", 9)


def test_truncation_leaves_room_for_the_language_token(data):
    task = loaded_task(data, "--truncate-source", "--max-source-positions", 9, *BOTH_TOKENS)
    batches = epoch_batches(task)
    assert len(ids_of(batches)) == sum(SIZES.values())
    assert max(batch["net_input"]["src_tokens"].shape[1] for batch in batches) == 9
    assert all((batch["net_input"]["src_tokens"][:, -1] == 2).all() for batch in batches)


@pytest.mark.parametrize("impl", ["lazy", "cached"])
def test_older_formats_equal_stock(tmp_path, impl):
    write_corpus(tmp_path, impl=impl)
    flags = ["--dataset-impl", impl, *BOTH_TOKENS]
    stock = loaded_task(tmp_path, "--dataset-impl", "lazy", *BOTH_TOKENS, task=STOCK)
    for batch in epoch_batches(loaded_task(tmp_path, *flags)):
        assert_same(batch["net_input"], stock_batch(stock, batch["id"])["net_input"])


def test_formats_and_integer_widths_mix(tmp_path):
    write_pair(tmp_path, "train", "en-de", 40)
    source, _ = write_pair(tmp_path, "train", "en-fr", 50)
    write_rows(tmp_path / "train.en-fr.en", source, vocabulary=100_000)
    write_pair(tmp_path, "train", "cs-en", 30)
    assert_batches_equal_stock(tmp_path, *BOTH_TOKENS)
    expected = epoch_batches(loaded_task(tmp_path))
    write_pair(tmp_path, "train", "en-de", 40, impl="lazy")
    for batch, other in zip(epoch_batches(loaded_task(tmp_path)), expected, strict=True):
        assert_same(batch, other)


def write_alignments(folder, pair="en-de"):
    source, target = write_pair(folder, "train", pair, 80)
    random = np.random.default_rng(0)
    links = [
        random.integers(0, [len(s) - 1, len(t) - 1], (random.integers(0, 6), 2))
        for s, t in zip(source, target)
    ]
    links[3] = np.array([[0, 0], [len(source[3]) - 1, 0]])  # outside its sentence
    write_rows(folder / f"train.align.{pair}", [row.ravel() for row in links], vocabulary=None)
    return source, target, links


@pytest.mark.parametrize("sides", [("True", "False"), ("False", "True")], ids=str)
def test_alignments_equal_stock(tmp_path, sides):
    write_alignments(tmp_path)
    flags = ["--left-pad-source", sides[0], "--left-pad-target", sides[1]]
    assert_batches_equal_stock(tmp_path, "--load-alignments", *flags, pairs="en-de")


def test_alignments_follow_prepended_tokens_and_reversed_pairs(tmp_path):
    source, target, links = write_alignments(tmp_path)
    write_pair(tmp_path, "train", "en-fr", 30)
    task = loaded_task(tmp_path, "--load-alignments", *BOTH_TOKENS, pairs="en-de,de-en,en-fr")
    found = []
    for batch in epoch_batches(task):
        for column, cell in batch["alignments"][batch["align_weights"] > 0]:
            row = cell // batch["target"].shape[1]
            words = [batch["net_input"]["src_tokens"][row, column], batch["target"].view(-1)[cell]]
            step = -1 if batch["corpus_id"][row] == 1 else 1
            found.append((int(batch["id"][row]) % 80, *map(int, words[::step])))
    expected = [(n, source[n][s], target[n][t]) for n in range(80) if n != 3 for s, t in links[n]]
    assert sorted(found) == sorted(expected * 2)


def test_language_ids_are_stocks_but_for_each_row(data):
    assert_batches_equal_stock(data, "--enable-lang-ids", pairs="en-de")
    task = loaded_task(data, "--enable-lang-ids")
    expected = torch.tensor([[3, 2], [3, 4], [1, 3]])  # of cs, de, en and fr, from 1
    for batch in epoch_batches(task):
        ids = torch.cat([batch["net_input"]["src_lang_id"], batch["tgt_lang_id"]], dim=1)
        assert torch.equal(ids, expected[batch["corpus_id"]])


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--langs", "fr,en,xx,de,cs"],
        ["--lang-dict", "{tmp}/langs.txt", "--lang-tok-style", "mbart"],
        ["--langtoks-specs", "main,dae,mined"],
        ["--fixed-dictionary", "{tmp}/large.txt"],
        ["--source-dict", "{tmp}/large.txt", "--target-dict", "{tmp}/larger.txt"],
        ["--target-dict", "{tmp}/large.txt"],
        ["-s", "de", "-t", "en"],
    ],
    ids=" ".join,
)
def test_dictionaries_and_attributes_equal_stock(data, tmp_path, flags):
    (tmp_path / "langs.txt").write_text("en\nfr\ncs\nde\n")
    write_dictionary(tmp_path / "large.txt", 70)
    write_dictionary(tmp_path / "larger.txt", 80)
    flags = [flag.format(tmp=tmp_path) for flag in flags]
    ours, stock = (make_task(data, *flags, task=task) for task in (OURS, STOCK))
    assert ours.source_dictionary.symbols == stock.source_dictionary.symbols
    assert ours.target_dictionary.symbols == stock.target_dictionary.symbols
    for name in ["langs", "dicts", "lang_pairs", "eval_lang_pairs", "model_lang_pairs"]:
        assert getattr(ours, name) == getattr(stock, name)
    assert (ours.source_langs, ours.target_langs) == (stock.source_langs, stock.target_langs)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--sampling-method", "uniform"],
        *(
            ["--sampling-method", "temperature", "--sampling-temperature", t]
            for t in ["1", "1.5", "5", "0.5"]
        ),
        ["--sampling-weights", '{"main:en-de": 5, "main:en-fr": 1, "main:cs-en": 0.3}'],
        ["--sampling-method", "uniform", "--virtual-data-size", "333"],
        ["--sampling-method", "temperature", "--virtual-epoch-size", "250"],
        ["--max-source-positions", "12", "--max-target-positions", "15", "--decoder-langtok"],
    ],
    ids=" ".join,
)
def test_epochs_are_as_long_as_stocks(data, flags):
    ours, stock = (loaded_task(data, *flags, task=task) for task in (OURS, STOCK))
    for epoch in range(1, 5):
        assert len(ids_of(epoch_batches(ours, epoch))) == len(ids_of(epoch_batches(stock, epoch)))
