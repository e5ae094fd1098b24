"""Checkpoints of the packed step have fairseq's layout, and resume exactly."""

from pathlib import Path

import pytest
import torch
from omegaconf import open_dict

from fairseq_ext.errors import InputError
from fairseq_ext.training.master_weights import STATE_KEY
from tests.driving import STOCK
from tests.support.trainers import (
    DROPOUT_FLAGS,
    LAYER_DROP,
    TrainingRun,
    assert_same_training,
    assert_steps_agree,
)

STORED = Path(__file__).parent.parent / "stored"
PRECISIONS = {
    "float32": "",
    "bf16": "--bf16",
    "fp16": "--fp16 --fp16-init-scale 2 --fp16-scale-window 4",
}


@pytest.mark.parametrize("step", ["packed", "fairseq"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_resumed_run_ends_with_identical_weights(data, tmp_path, precision, step, float16_on_cpu):
    flags = f"{PRECISIONS[precision]} {DROPOUT_FLAGS} {LAYER_DROP} --weight-decay 0.1"
    uninterrupted = TrainingRun(data, flags, step)
    uninterrupted.train(3)
    checkpoint = uninterrupted.save(tmp_path / "checkpoint.pt")
    expected_logs = uninterrupted.train(4)
    resumed = TrainingRun(data, flags, step, checkpoint=checkpoint)
    assert resumed.train(4) == expected_logs
    assert torch.equal(resumed.get_weights(), uninterrupted.get_weights())
    if precision == "fp16":
        assert vars(resumed.trainer.optimizer.scaler) == vars(
            uninterrupted.trainer.optimizer.scaler
        )


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-4), ("bf16", 0.2), ("fp16", 0.08)]
)
def test_a_run_resumes_under_the_other_step(data, tmp_path, precision, tolerance, float16_on_cpu):
    flags = f"{PRECISIONS[precision]} {LAYER_DROP} --length-groups 1"
    runs = assert_steps_agree(data, flags, 3, tolerance)
    paths = [run.save(tmp_path / f"{index}.pt") for index, run in enumerate(runs)]
    states, expected_states = (torch.load(path)["last_optimizer_state"]["state"] for path in paths)
    for index, expected in expected_states.items():
        if expected["exp_avg"].any():  # dead parameters need no state
            assert states[index]["step"] == expected["step"]
            assert states[index]["exp_avg"].shape == expected["exp_avg"].shape
    for run, path, other_step in zip(runs, paths, ("fairseq", "packed")):
        assert_same_training(
            TrainingRun(data, flags, other_step, checkpoint=path), run, 3, tolerance
        )


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_stock_task_resumes_from_the_packed_step(data, tmp_path, precision, float16_on_cpu):
    run = TrainingRun(data, PRECISIONS[precision], "packed")
    run.train(2)
    stock = TrainingRun(
        data, PRECISIONS[precision], task=STOCK, checkpoint=run.save(tmp_path / "checkpoint.pt")
    )
    assert torch.equal(stock.get_weights(), run.get_weights())
    assert stock.trainer.train_step([stock.iterator.first_batch])["loss"] > 0
    assert max(state["step"] for state in stock.trainer.optimizer.optimizer.state.values()) == 3


def test_the_composite_optimizer_saves_its_masters(data, tmp_path):
    def use_composite_optimizer(trainer):
        group = {
            "lr": [0.01],
            "optimizer": trainer.cfg.optimizer,
            "lr_scheduler": trainer.cfg.lr_scheduler,
        }
        with open_dict(trainer.cfg):
            del trainer.cfg["optimizer"], trainer.cfg["lr_scheduler"]
            trainer.cfg.optimizer = {"_name": "composite", "groups": {"default": group}}
            trainer.cfg.lr_scheduler = {"_name": "pass_through"}

    run = TrainingRun(data, "--bf16", "packed", modify=use_composite_optimizer)
    run.train(1)
    state = torch.load(run.save(tmp_path / "checkpoint.pt"))
    assert state["extra_state"][STATE_KEY]["master_weights"].keys() <= state["model"].keys()


def test_loading_into_a_running_trainer_rewinds_it(data, tmp_path):
    run = TrainingRun(data, "--bf16", "packed")
    run.train(2)
    checkpoint = run.save(tmp_path / "checkpoint.pt")
    batch = run.iterator.first_batch
    run.trainer.train_step([batch])
    expected = run.get_weights()
    run.trainer.load_checkpoint(str(checkpoint))
    run.trainer.train_step([batch])
    assert torch.equal(run.get_weights(), expected)


def test_weights_edited_in_a_checkpoint_override_its_masters(data, tmp_path):
    run = TrainingRun(data, "--bf16", "packed")
    run.train(2)
    state = torch.load(run.save(tmp_path / "checkpoint.pt"))
    name = "decoder.layers.0.fc1.weight"
    state["model"][name].fill_(5)
    torch.save(state, tmp_path / "edited.pt")
    resumed = TrainingRun(data, "--bf16", "packed", checkpoint=tmp_path / "edited.pt")
    resumed.train(1)
    assert resumed.model.get_parameter(name).min() > 4.5


def test_stored_master_weights_of_format_1_are_restored(data, tmp_path, float16_on_cpu):
    stored = torch.load(STORED / "mixed_precision_1.pt")
    state = torch.load(TrainingRun(data, "--fp16").save(tmp_path / "checkpoint.pt"))
    state["extra_state"][STATE_KEY] = stored
    state["model"].update({name: value.half() for name, value in stored["master_weights"].items()})
    torch.save(state, tmp_path / "checkpoint.pt")
    optimizer = TrainingRun(data, "--fp16", checkpoint=tmp_path / "checkpoint.pt").trainer.optimizer
    for name, expected in stored["master_weights"].items():
        assert not torch.equal(expected.half().float(), expected)
        assert torch.equal(optimizer.view_master_weights()[name], expected)
    assert (optimizer.scaler._iter, optimizer.scaler._last_rescale_iter) == (5, 3)

    stored["format"] = 99
    torch.save(state, tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match="upgrade fairseq-ext"):
        TrainingRun(data, "--fp16", checkpoint=tmp_path / "checkpoint.pt")
