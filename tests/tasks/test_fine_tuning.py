"""Fine-tuning with other languages and dictionaries."""

import shlex
import shutil
import sys

import pytest
import torch

from fairseq_ext import Translator
from fairseq_ext.errors import InputError
from fairseq_ext.translating.fairseq_engine import load_models
from fairseq_ext.translating.options import ModelFiles
from tests.commands import shell, train, weights
from tests.corpus import WORDS, write_dictionary, write_pair
from tests.driving import STOCK, assert_same
from tests.texts import write_lines
from tests.toy import TOKENS, write_toy_pair

FROZEN = ["--lr", 0, "--max-update", 1, "--disable-validation"]
PRE_NORM = ["--encoder-normalize-before", "--decoder-normalize-before", "--share-all-embeddings"]


def fine_tune(data, save_dir, origin, *flags, pairs, **named):
    line = ["--finetune-from-model", origin / "checkpoint_last.pt", *flags]
    return train(data, save_dir, *line, pairs=pairs, **named)


def loaded(folder, **files):
    task, (model,), _ = load_models(ModelFiles((str(folder / "checkpoint_last.pt"),), **files))
    return model, task.target_dictionary


def assert_old_logits_are_unchanged(old, new, words):
    shared = [symbol for symbol in old[1].symbols if symbol in new[1]]
    logits = []
    for model, dictionary in (old, new):
        tokens = torch.tensor([[dictionary.indices[word] for word in words]])
        output = model(tokens, torch.tensor([len(words)]), tokens)[0]
        logits.append(output[..., [dictionary.indices[symbol] for symbol in shared]])
    torch.testing.assert_close(*logits)


def embedding(loaded, *symbols):
    model, dictionary = loaded
    return model.decoder.embed_tokens.weight[[dictionary.indices[each] for each in symbols]].mean(0)


def test_new_languages_and_a_smaller_dictionary_leave_old_logits_unchanged(toy, tmp_path):
    for pair in ("en-nl", "nl-en"):
        write_toy_pair(tmp_path, pair)
    for name in ("train.en-af.en", "train.en-af.af"):
        shutil.copy(tmp_path / "train.en-nl.nl", tmp_path / name)
    write_lines(tmp_path / "dict.txt", ["▁zwei 1", "▁new 1", "▁one 1", "▁eins 1"])
    flags = [*FROZEN, "--fixed-dictionary", tmp_path / "dict.txt", "--related-langs", "nl=de"]
    output = fine_tune(tmp_path, tmp_path, toy, *flags, pairs="en-nl,en-af")
    assert "--encoder-embed-dim=32" in output
    old, new = loaded(toy), loaded(tmp_path)
    assert new[1].symbols[8:] == ["__de__", "__en__", "__fr__", "__af__", "__nl__"]
    assert_old_logits_are_unchanged(old, new, ["__en__", "▁one", "▁zwei", "__de__", "</s>"])
    for symbol, like in (
        ("__nl__", ["__de__"]),
        ("__af__", ["__de__", "__en__", "__fr__"]),
        ("▁new", old[1].symbols),
    ):
        torch.testing.assert_close(embedding(new, symbol), embedding(old, *like))


def test_a_new_language_is_learned_and_the_same_command_resumes(toy, tmp_path):
    for pair in ("en-de", "en-nl"):
        write_toy_pair(tmp_path, pair)
    origin = shutil.copytree(toy, tmp_path / "origin")
    flags = ["--related-langs", "nl=de", "--dropout", 0, "--disable-validation", "--max-update"]
    fine_tune(tmp_path, tmp_path / "whole", origin, *flags, 200, pairs="en-de,en-nl")
    fine_tune(tmp_path, tmp_path / "parts", origin, *flags, 190, pairs="en-de,en-nl")
    shutil.rmtree(origin)
    fine_tune(tmp_path, tmp_path / "parts", origin, *flags, 200, pairs="en-de,en-nl")
    assert_same(weights(tmp_path / "parts"), weights(tmp_path / "whole"))
    translator = Translator(tmp_path / "whole/checkpoint_last.pt")
    assert list(map(str, translator.directions)) == ["en-de", "en-fr", "de-en", "en-nl"]
    scores = translator.evaluate(tmp_path, directions="en-nl,en-de").directions
    assert min(each.chrf for each in scores.values()) > 90


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--encoder-layers", 3], "--encoder-layers is 1 there, and 3 here"),
        (["--max-source-positions", 80], "--max-source-positions is 40 there, and 80 here"),
        (["--related-langs", "de=en"], "--related-langs wants NEW=OLD"),
    ],
)
def test_options_that_do_not_fit_the_checkpoint_are_listed(toy, tmp_path, flags, message):
    assert message in fine_tune(toy, tmp_path, toy, *flags, pairs="en-de", fails=True)


def test_languages_and_an_unfit_sentencepiece_model_are_forgotten(toy, data, tmp_path):
    fine_tune(data, tmp_path, toy, *FROZEN, "--langs", "en,de", pairs="en-de")
    translator = Translator(tmp_path / "checkpoint_last.pt")
    assert list(map(str, translator.directions)) == ["en-de", "de-en"]
    assert translator.description.steps.piece_model is None


def test_a_stock_models_languages_come_from_its_list(data, tmp_path):
    listed, origin = tmp_path / "langs.txt", tmp_path / "origin"
    write_lines(listed, ["fr", "en", "de", "cs"])
    train(data, origin, *TOKENS, *PRE_NORM, "--lang-dict", listed, "--max-update", 1, task=STOCK)
    old = loaded(origin)
    fine_tune(data, tmp_path / "first", origin, *FROZEN, "--langs", "cs,de,en,fr", pairs="en-de")
    listed = listed.rename(tmp_path / "moved.txt")
    assert "--finetune-langs" in fine_tune(data, tmp_path, origin, pairs="en-de", fails=True)
    fine_tune(data, tmp_path, origin, *FROZEN, "--finetune-langs", listed, pairs="en-de")
    for folder in (tmp_path / "first", tmp_path):
        assert_old_logits_are_unchanged(old, loaded(folder), ["__fr__", "w1", "__cs__"])


def as_first_released(folder):
    """Published checkpoints hold one namespace, in torch's older file format."""
    state = torch.load(folder / "checkpoint_last.pt")
    state["args"] = state.pop("cfg")["model"]
    del state["task_state"]
    torch.save(state, folder / "checkpoint_last.pt", _use_new_zipfile_serialization=False)
    if torch.__version__ >= "2.16":
        with pytest.raises(InputError, match="convert it: ") as refusal:
            Translator(folder / "checkpoint_last.pt")
        _, *advice, _, _ = shlex.split(str(refusal.value).split("convert it: ")[1])
        shell(sys.executable, *advice, *[folder / "checkpoint_last.pt"] * 2)


@pytest.mark.parametrize("layout", ["m2m-100", "mbart-50"])
def test_stock_checkpoints_in_the_layouts_of_published_models(data, tmp_path, layout):
    """M2M-100's dictionary lists its language tokens and then fillers. mBART-50 has a <mask>."""
    origin, words = tmp_path / "origin", [f"w{number} 1" for number in range(WORDS)]
    languages, dictionary = ["cs", "de", "en", "fr"], tmp_path / "model_dict.txt"
    if layout == "m2m-100":
        fillers = [f"madeupwordforbt{number} 1" for number in range(4)]
        write_lines(dictionary, [*words, *(f"__{name}__ 1" for name in languages), *fillers])
        model, flags, token = PRE_NORM, [], "__de__"
    else:
        write_lines(dictionary, words)
        model = [
            *PRE_NORM,
            "--layernorm-embedding",
            "--encoder-learned-pos",
            "--decoder-learned-pos",
        ]
        model += ["--activation-fn", "gelu"]
        flags, token = ["--lang-tok-style", "mbart", "--lang-tok-replacing-bos-eos"], "[de]"
    flags += [*TOKENS, "--langs", ",".join(languages), "--fixed-dictionary", dictionary]
    train(data, origin, *flags, "--max-update", 1, task=STOCK, model=model)
    as_first_released(origin)
    dictionary = dictionary.rename(tmp_path / "downloaded.txt")

    write_pair(tmp_path, "train", "en-nl", 20)
    for language in ("en", "nl"):
        write_dictionary(tmp_path / f"dict.{language}.txt", WORDS + 3)
    flags = [*FROZEN, "--related-langs", "nl=de"]
    output = fine_tune(tmp_path, tmp_path, origin, *flags, pairs="en-nl", fails=True)
    assert "name the model's own with --finetune-dictionary" in output
    fine_tune(
        tmp_path, tmp_path, origin, *flags, "--finetune-dictionary", dictionary, pairs="en-nl"
    )
    old, new = loaded(origin, dictionary=str(dictionary)), loaded(tmp_path)
    assert ("<mask>" in new[1]) == (layout == "mbart-50")
    assert_old_logits_are_unchanged(old, new, [token, "w59", "w3", "</s>"])
    torch.testing.assert_close(embedding(new, token.replace("de", "nl")), embedding(old, token))

    engines = (
        Translator(
            origin / "checkpoint_last.pt",
            dictionary=dictionary,
            engine=engine,
            beam=1,
            max_length=4,
        )
        for engine in ("fairseq", "ctranslate2")
    )
    first, second = (each.translate(["w1 w2 w3", "w40"], "en", "de") for each in engines)
    assert first == second
