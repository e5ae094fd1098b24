"""The packed step never bypasses a user's code, and says when it is not used."""

import logging

import pytest
import torch
from fairseq.modules import FairseqDropout
from fairseq.trainer import Trainer
from torch.nn.utils import parametrize

from fairseq_ext.errors import InputError
from fairseq_ext.models.transformer import kernels
from fairseq_ext.training.step_check import find_step_mismatch
from tests.driving import epoch_batches, loaded_task, make_task
from tests.support.trainers import (
    DROPOUT_FLAGS,
    LAYER_DROP,
    TrainingRun,
    assert_same_training,
    assert_steps_agree,
)


def make_subclass_instance(instance, name, **attributes):
    instance.__class__ = type(name, (type(instance),), attributes)


def override_method(task, name):
    method = getattr(type(task), name)
    make_subclass_instance(
        task, "UserTask", **{name: lambda *args, **kwargs: method(*args, **kwargs)}
    )


def double_output(module, inputs, output):
    return 2 * output


def get_linear_layer(trainer):
    return trainer.get_model().decoder.layers[1].fc1


MODIFICATIONS = {
    "the model is a UserModel": lambda trainer: make_subclass_instance(
        trainer.get_model(), "UserModel"
    ),
    "decoder.layers.1.fc1 is a Adapter": lambda trainer: make_subclass_instance(
        get_linear_layer(trainer), "Adapter"
    ),
    "the criterion is a UserLoss": lambda trainer: make_subclass_instance(
        trainer.get_criterion(), "UserLoss"
    ),
    "the task has its own train_step": lambda trainer: override_method(trainer.task, "train_step"),
    "the task has its own optimizer_step": lambda trainer: override_method(
        trainer.task, "optimizer_step"
    ),
    "a module or a parameter has a hook": lambda trainer: get_linear_layer(
        trainer
    ).register_forward_hook(double_output),
    "decoder.layers.1.fc1.forward is replaced": lambda trainer: setattr(
        get_linear_layer(trainer), "forward", get_linear_layer(trainer).forward
    ),
}


@pytest.mark.parametrize("reason", MODIFICATIONS)
def test_user_code_selects_fairseqs_step_and_one_group(data, reason, caplog):
    with caplog.at_level(logging.INFO):
        run = TrainingRun(data, modify=MODIFICATIONS[reason])
    assert f"using fairseq's step, because {reason}\n" in caplog.text
    assert "net_input" in run.iterator.first_batch
    assert run.train(1)[0]["loss"] > 0
    with pytest.raises(InputError, match=f"--train-step packed cannot be honoured:\n  {reason}"):
        TrainingRun(data, step="packed", modify=MODIFICATIONS[reason])


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--checkpoint-activations", "--checkpoint-activations"),
        ("--cross-self-attention", "--cross-self-attention"),
        ("--no-cross-attention", "--no-cross-attention"),
        ("--quant-noise-pq 0.1", "--quant-noise-pq"),
        ("--use-bmuf", "--use-bmuf"),
        ("--arch transformer_align", "TransformerAlignModel"),
    ],
)
def test_unsupported_options_are_named(data, flags, reason):
    with pytest.raises(InputError, match=reason):
        TrainingRun(data, flags, "packed")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train-step fast", "must be one of auto, packed, fairseq, got 'fast'"),
        ("--length-groups 0", "--length-groups must be from 1 to 1024, got 0"),
        ("--train-step fairseq --compile-step", "--compile-step needs the packed step"),
    ],
)
def test_invalid_options_are_rejected(data, flags, message):
    with pytest.raises(InputError, match=message):
        make_task(data, *flags.split())


def test_cuda_graphs_are_rejected_without_a_gpu_or_with_layer_drop(data):
    with pytest.raises(InputError, match=r"(?s)needs an NVIDIA GPU.*LayerDrop"):
        TrainingRun(data, f"--cuda-graphs {LAYER_DROP}")


@pytest.mark.parametrize(
    ("apply_activation", "message"),
    [
        (lambda hidden, *unused: 3 * hidden.abs(), "has a relative error"),
        (lambda hidden, *unused: hidden.relu().detach(), "its gradient has a relative error"),
        (lambda hidden, *unused: hidden.view(-7), "it raised RuntimeError"),
    ],
)
def test_a_failed_startup_check_selects_fairseqs_step(
    data, apply_activation, message, monkeypatch, caplog
):
    monkeypatch.setattr(kernels, "apply_activation", apply_activation)
    run = TrainingRun(data, DROPOUT_FLAGS)
    assert "using fairseq's step, because the packed step failed its startup check" in caplog.text
    assert message in caplog.text
    assert_same_training(run, TrainingRun(data, DROPOUT_FLAGS, "fairseq"), tolerance=0)
    with pytest.raises(InputError, match=message):
        TrainingRun(data, DROPOUT_FLAGS, "packed")


def test_the_startup_check_changes_no_state(data):
    run = TrainingRun(data, f"{DROPOUT_FLAGS} {LAYER_DROP}")
    weights = run.get_weights()
    random_state = torch.get_rng_state()
    assert find_step_mismatch(run.task.packed_step) is None
    assert torch.equal(run.get_weights(), weights)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not run.task.packed_step.flat.gradients.any()
    assert all(parameter.grad is None for parameter in run.model.parameters())
    assert all(module.training for module in run.model.modules())


@pytest.mark.parametrize(
    "change_layer",
    [
        lambda layer: layer.register_forward_hook(double_output),
        lambda layer: layer.weight.register_hook(torch.neg),
        lambda layer: layer.requires_grad_(False),
        lambda layer: setattr(
            layer, "forward", lambda hidden: 2 * torch.nn.Linear.forward(layer, hidden)
        ),
        lambda layer: parametrize.register_parametrization(layer, "weight", torch.nn.ReLU()),
    ],
)
def test_changes_during_training_are_honoured(data, change_layer):
    runs = assert_steps_agree(data, "", step_count=1)
    for run in runs:
        change_layer(get_linear_layer(run.trainer))
    assert_same_training(*runs)


def wrap_layer(run):
    layer = run.model.decoder.layers[0]
    layer.fc1 = torch.nn.Sequential(layer.fc1, torch.nn.Tanh())


def replace_activation(run):
    run.model.decoder.layers[0].activation_fn = torch.sin


def replace_loss(run):
    compute_loss = run.trainer.criterion.compute_loss
    run.trainer.criterion.compute_loss = lambda *args, **kwargs: [
        2 * loss for loss in compute_loss(*args, **kwargs)
    ]


def replace_frozen_weight(run):
    weight = get_linear_layer(run.trainer).weight
    weight.data = 2 * weight.data


@pytest.mark.parametrize(
    "change_run", [wrap_layer, replace_activation, replace_loss, replace_frozen_weight]
)
def test_replacements_during_training_are_honoured(data, change_run):
    runs = assert_steps_agree(
        data, "", 1, modify=lambda trainer: get_linear_layer(trainer).requires_grad_(False)
    )
    for run in runs:
        change_run(run)
    assert_same_training(*runs, step_count=2)


def test_a_parameter_frozen_during_half_precision_training_stays_unchanged(data):
    run = TrainingRun(data, "--bf16 --weight-decay 0.1", "packed")
    run.train(2)
    attention = run.model.decoder.layers[0].self_attn
    attention.k_proj.requires_grad_(False)
    keys, queries = attention.k_proj.weight.clone(), attention.q_proj.weight.clone()
    run.train(2)
    assert torch.equal(attention.k_proj.weight, keys)
    assert not torch.equal(attention.q_proj.weight, queries)


def test_a_patched_class_selects_fairseqs_step(data, monkeypatch):
    monkeypatch.setattr(FairseqDropout, "forward", lambda module, hidden, inplace=False: hidden)
    with pytest.raises(InputError, match=r"dropout_module\.forward is replaced"):
        TrainingRun(data, step="packed")


def drop_source_tokens(batch):
    batch["net_input"]["src_tokens"][:, :-1][batch["net_input"]["src_tokens"][:, :-1] % 3 == 0] = 1


def drop_decoder_inputs(batch):
    batch["net_input"]["prev_output_tokens"][:, 1] = 1


def add_model_argument(batch):
    batch["net_input"]["features_only"] = False


@pytest.mark.parametrize(
    "change_batch", [drop_source_tokens, drop_decoder_inputs, add_model_argument]
)
def test_prepare_batch_may_change_each_group_in_any_way(data, change_batch):
    def prepare_batch(task, batch, training):
        change_batch(batch)
        return batch

    def add_hook(trainer):
        make_subclass_instance(trainer.task, "UserTask", prepare_batch=prepare_batch)

    assert_steps_agree(data, "", modify=add_hook)


def test_non_finite_gradients_save_a_checkpoint_and_run_the_nan_detector(data, tmp_path, caplog):
    run = TrainingRun(data, f"--save-dir {tmp_path}", "packed")
    get_linear_layer(run.trainer).weight.data[0, 0] = torch.nan
    with pytest.raises(FloatingPointError):
        run.train(1)
    assert "NaN detected in output of decoder.layers.1.fc1" in caplog.text
    assert torch.load(tmp_path / "crash.pt")["optimizer_history"][-1]["num_updates"] == 0


def test_a_trainer_subclass_is_not_replaced(data):
    class UserTrainer(Trainer):
        pass

    run = TrainingRun(data, step="packed")
    task = loaded_task(data, "--train-step", "packed")
    trainer = UserTrainer(run.trainer.cfg, task, run.model, run.trainer.get_criterion())
    assert type(trainer) is UserTrainer
    with pytest.raises(InputError, match=r"the trainer is not fairseq\.trainer\.Trainer"):
        task.train_step(epoch_batches(task)[0], run.model, trainer.criterion, trainer.optimizer, 0)
