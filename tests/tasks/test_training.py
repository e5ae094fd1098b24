"""Real runs of fairseq-train."""

import re

import pytest
import torch

from tests.commands import PLUGIN, checkpoint, run, train, weights
from tests.corpus import write_corpus, write_pair
from tests.driving import STOCK, assert_same

MIXED = ["--sampling-method", "temperature", "--encoder-langtok", "src", "--decoder-langtok"]


@pytest.mark.parametrize(
    "flags", [["--update-freq", 2], ["--curriculum", 1, "--virtual-epoch-size", 150]], ids=str
)
def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(data, tmp_path, flags):
    train(data, tmp_path / "whole", *MIXED, *flags, "--max-update", 24)
    for stop in (3, 19, 24):
        train(data, tmp_path / "broken", *MIXED, *flags, "--max-update", stop)
    assert checkpoint(tmp_path / "whole")["extra_state"]["train_iterator"]["epoch"] > 1
    assert_same(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


def test_a_stock_checkpoint_resumes_with_its_optimizer(data, tmp_path):
    train(data, tmp_path, *MIXED, "--max-update", 3, task=STOCK)
    output = train(data, tmp_path, *MIXED, "--max-update", 5)
    assert "epoch 1 starts from its beginning" in output
    steps = {
        state["step"] for state in checkpoint(tmp_path)["last_optimizer_state"]["state"].values()
    }
    assert steps == {5}


def test_validation_equals_stocks_on_several_subsets(tmp_path):
    data = write_corpus(tmp_path / "data")
    flags = [*MIXED, "--valid-subset", "valid,test", "--max-update", 1, "--lr", 0]

    def losses(output):
        return re.findall(r"valid on '(\w+)' subset \| loss ([\d.]+)", output)

    ours = losses(train(data, tmp_path / "ours", *flags, "--stop-min-lr", -1))
    assert ours == losses(train(data, tmp_path / "stock", *flags, task=STOCK))
    assert [subset for subset, _ in ours] == ["valid", "test"]
    line = ["--path", tmp_path / "ours/checkpoint_last.pt", "--max-tokens", 99, "--cpu"]
    output = run(
        "validate", data, "--user-dir", "fairseq_ext", "--task", "multi_simple_epoch", *line
    )
    assert f"loss {ours[0][1]}" in output


def test_no_valid_set_is_needed_without_validation(tmp_path):
    write_pair(tmp_path, "train", "en-de", 50)
    output = train(
        tmp_path, tmp_path / "model", "--disable-validation", "--max-epoch", 2, pairs="en-de"
    )
    assert "end of epoch 2" in output


def test_skip_remainder_resumes_even_with_too_little_left(data, tmp_path):
    train(data, tmp_path, "--skip-remainder-batch", "--max-update", 24)
    assert checkpoint(tmp_path)["extra_state"]["train_iterator"]["epoch"] == 1
    output = train(
        data, tmp_path, "--skip-remainder-batch", "--max-update", 25, "--update-freq", 12
    )
    assert "begin training epoch 2" in output


def test_language_ids_reach_a_model_that_takes_them_and_others_are_refused(data, tmp_path):
    flags = ["--enable-lang-ids", "--max-update", 2]
    assert "TransformerModel does not take it" in train(data, tmp_path, *flags, fails=True)
    train(data, tmp_path, *flags, "--user-dir", PLUGIN, "--arch", "language_aware_tiny")
    moved = checkpoint(tmp_path)["model"]["language_bias"].abs() > 0
    assert moved.tolist() == [False, True, False, True, False]  # cs and en are the sources


def test_a_subclass_adds_a_corpus_and_changes_batches(data, tmp_path):
    flags = ["--user-dir", PLUGIN, "--task", "noisy_both_ways", "--noise", 0.3]
    output = train(data, tmp_path / "whole", *flags, "--max-update", 6, pairs="en-de")
    assert "reversed:de-en" in output
    for stop in (3, 6):
        train(data, tmp_path / "broken", *flags, "--max-update", stop, pairs="en-de")
    whole = weights(tmp_path / "whole")
    assert_same(weights(tmp_path / "broken"), whole)
    train(data, tmp_path / "clean", *flags, "--noise", 0, "--max-update", 6, pairs="en-de")
    name = "encoder.embed_tokens.weight"
    assert not torch.equal(weights(tmp_path / "clean")[name], whole[name])


def test_bf16_trains_without_a_tpu(data, tmp_path):
    train(data, tmp_path, "--bf16", "--max-update", 2, "--num-workers", 0, "--max-valid-steps", 1)
    assert checkpoint(tmp_path)["cfg"]["common"]["tpu"] is False


def test_data_may_be_a_mix_file_or_a_list_of_shards(data, tmp_path):
    (tmp_path / "mix.yaml").write_text(f"corpora: [{{direction: [en-de, fr-en], path: {data}}}]")
    (tmp_path / "shards").write_text(f"{data}\n{data}\n")
    assert "main:fr-en" in train(
        tmp_path / "mix.yaml", tmp_path / "a", "--max-update", 1, pairs=None
    )
    assert "end of epoch 2" in train(
        tmp_path / "shards", tmp_path / "b", "--max-epoch", 2, pairs="cs-en"
    )


def test_a_short_last_virtual_epoch_survives_skip_remainder(data, tmp_path):
    flags = ["--virtual-epoch-size", 285, "--skip-remainder-batch", "--update-freq", 4]
    assert "end of epoch 4" in train(data, tmp_path, *flags, "--max-epoch", 4)


def test_validating_on_the_training_split_leaves_training_alone(data, tmp_path):
    flags = [*MIXED, "--validate-interval-updates", 5, "--max-epoch", 2, "--max-tokens", 1024]
    train(data, tmp_path / "plain", *flags)
    assert "valid on 'train' subset" in train(
        data, tmp_path / "both", *flags, "--valid-subset", "valid,train"
    )
    plain, both = (
        checkpoint(tmp_path / name)["extra_state"]["train_iterator"] for name in ("plain", "both")
    )
    assert both == plain
