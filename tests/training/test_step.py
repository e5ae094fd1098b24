"""fairseq's step is the oracle for the packed step's losses, gradients, logs and weights."""

import pytest
import torch

from fairseq_ext.data.grouped_batches import get_length_groups
from fairseq_ext.models.transformer import kernels
from fairseq_ext.training import loss
from fairseq_ext.training.flat_adam import FlatAdam
from tests.corpus import write_text_corpus
from tests.support.trainers import (
    LAYER_DROP,
    PRE_NORM,
    SMOOTHING_FLAGS,
    TrainingRun,
    assert_same_training,
    assert_steps_agree,
)

TOKENS = "--encoder-langtok src --decoder-langtok"
LEARNED = "--encoder-learned-pos --decoder-learned-pos"
CASES = {
    "post-norm, untied": "",
    "NLLB": f"{PRE_NORM} {SMOOTHING_FLAGS} {TOKENS} --share-all-embeddings --clip-norm 0.1",
    "M2M-100": f"{PRE_NORM} {LAYER_DROP} --share-all-embeddings --length-groups 1",
    "mBART": f"--arch mbart_large {PRE_NORM} {TOKENS} --lang-tok-replacing-bos-eos",
    "learned positions": f"{LEARNED} --layernorm-embedding --activation-fn gelu_accurate",
    "no positions": "--no-token-positional-embeddings --no-scale-embedding --activation-fn tanh",
    "mixed norms": "--decoder-normalize-before --no-decoder-final-norm --activation-fn linear",
    "other widths": "--encoder-embed-dim 8 --decoder-output-dim 12 --decoder-attention-heads 4",
    "post-norm LayerDrop": f"{LAYER_DROP} --length-groups 1 --update-freq 2 --weight-decay 0.1",
    "criterion options": f"{SMOOTHING_FLAGS} {TOKENS} --ignore-prefix-size 1 --report-accuracy",
    "sentence average": "--sentence-avg --update-freq 3 --share-decoder-input-output-embed",
    "other padding": "--left-pad-source False --required-seq-len-multiple 8 --weight-decay 0.1",
    "fixed shapes": f"{SMOOTHING_FLAGS} --num-batch-buckets 4 --length-groups 1 --sentence-avg",
    "one row": "--batch-size 1 --lr-scheduler inverse_sqrt --warmup-updates 3",
}


@pytest.mark.parametrize("case", CASES)
def test_updates_equal_those_of_fairseq(data, case):
    packed, _ = assert_steps_agree(data, CASES[case], step_count=6)
    assert isinstance(packed.trainer.optimizer, FlatAdam)


@pytest.mark.parametrize("case", ["post-norm, untied", "NLLB", "mBART", "criterion options"])
def test_each_gradient_equals_that_of_fairseq(data, case, monkeypatch):
    monkeypatch.setattr(loss, "CPU_CHUNK_LOGITS", 1)
    monkeypatch.setattr(loss, "MIN_CHUNK_TOKENS", 40)
    run = TrainingRun(data, CASES[case], "packed")
    step = run.task.packed_step
    groups = get_length_groups(run.iterator.first_batch)
    assert len(groups) == 3
    statistics = step.accumulate_gradients(step.pack_groups(groups), loss_scale=8)
    expected_loss = sum(step.criterion(run.model, group)[0] for group in groups)
    (8 * expected_loss).backward()
    assert float(statistics[0]) == pytest.approx(expected_loss.item(), rel=1e-5)
    for name, parameter in step.flat.parameters.items():
        gradient = step.flat.view_parameter(step.flat.gradients, parameter)
        assert (gradient - parameter.grad).norm() <= 1e-4 * parameter.grad.norm() + 1e-4, name


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ("--bf16", 0.2),
        (f"--bf16 {LAYER_DROP} --length-groups 1", 0.2),
        ("--fp16 --fp16-init-scale 4 --clip-norm 0.5 --update-freq 2", 0.08),
        ("--fp16 --fp16-init-scale 4 --fp16-no-flatten-grads", 0.08),
        ("--memory-efficient-fp16 --fp16-init-scale 4", 0.08),
    ],
)
def test_half_precision_updates_are_close_to_fairseqs(data, flags, tolerance, float16_on_cpu):
    assert_steps_agree(data, f"{PRE_NORM} {SMOOTHING_FLAGS} {flags}", 3, tolerance)


def test_an_overflow_skips_the_update_and_halves_the_loss_scale(data, float16_on_cpu):
    run = TrainingRun(data, f"--fp16 --fp16-init-scale {2**30}", "packed")
    initial_weights = run.get_weights()
    assert run.train(2) == [None, None]
    assert run.trainer.optimizer.scaler.loss_scale == 2**28
    assert torch.equal(run.get_weights(), initial_weights)
    run.trainer.optimizer.scaler.loss_scale = 1
    assert run.train(1) != [None]
    assert run.get_weights().isfinite().all()


@pytest.mark.parametrize("optimizer", ["nag", "adafactor", "adamax"])
def test_other_optimizers_keep_their_own_update(data, optimizer, monkeypatch):
    from tests.support import trainers

    flags = trainers.TRAINING_FLAGS.replace("adam --adam-eps 1e-3", optimizer)
    monkeypatch.setattr(trainers, "TRAINING_FLAGS", flags)
    epsilon = {"adafactor": "--adafactor-eps (1e-6,1e-3)", "adamax": "--adamax-eps 1e-3"}
    flags = (
        f"{LAYER_DROP} --length-groups 1 --clip-norm 1 {epsilon.get(optimizer, '--momentum 0.9')}"
    )
    packed, _ = assert_steps_agree(data, flags, tolerance=1e-3)
    assert not isinstance(packed.trainer.optimizer, FlatAdam)


@pytest.mark.parametrize("pattern", ["embed_tokens", "encoder.", "k_proj", "layers"])
def test_frozen_parameters_stay_unchanged(data, pattern):
    def freeze_parameters(trainer):
        for name, parameter in trainer.get_model().named_parameters():
            parameter.requires_grad_(pattern not in name)

    flags = "--share-decoder-input-output-embed --weight-decay 0.1"
    assert_steps_agree(data, flags, modify=freeze_parameters)


def test_the_moving_average_equals_that_of_fairseq(data):
    runs = assert_steps_agree(data, "--store-ema --ema-decay 0.5")
    packed, expected = (run.get_weights(run.trainer.ema.get_model()) for run in runs)
    assert not torch.allclose(packed, runs[0].get_weights(), atol=1e-4)
    assert torch.allclose(packed, expected, atol=1e-4)


def test_multi_corpus_translation_equals_fairseq(data):
    assert_steps_agree(data, "-s en -t de", task="multi_corpus", pairs=None)


@pytest.mark.parametrize(
    "flags", ["--add-bos-token --length-groups 1", f"--sample-break-mode eos {SMOOTHING_FLAGS}"]
)
def test_language_modelling_equals_fairseq(tmp_path, flags):
    flags = f"--arch transformer_lm --tokens-per-sample 32 --decoder-input-dim 8 {flags}"
    packed, _ = assert_steps_agree(
        write_text_corpus(tmp_path), flags, task="multi_corpus", pairs=None
    )
    assert isinstance(packed.trainer.optimizer, FlatAdam)


@pytest.mark.parametrize("name", ["dropout", "attention-dropout", "activation-dropout"])
def test_each_dropout_perturbs_the_gradient_as_much_as_fairseqs(data, name):
    run = TrainingRun(data, f"--{name} 0.3 --length-groups 1", "packed")
    step = run.task.packed_step
    batch = run.iterator.first_batch
    parameter = run.model.decoder.output_projection.weight
    packed, expected = [], []
    for _ in range(24):
        step.flat.zero_gradients()
        step.accumulate_gradients(step.pack_groups([batch]), loss_scale=1)
        packed.append(step.flat.view_parameter(step.flat.gradients, parameter).clone())
        expected += torch.autograd.grad(step.criterion(run.model, batch)[0], parameter)
    deviation, expected_deviation = (
        torch.stack(values).std(0).norm() for values in (packed, expected)
    )
    assert expected_deviation > 0.1
    assert float(deviation / expected_deviation) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("probability", [0.1, torch.tensor(0.1)])
def test_dropout_keeps_the_mean_and_follows_torchs_seed(probability):
    def sample_output(seed):
        torch.manual_seed(seed)
        return kernels.apply_dropout(torch.ones(1001, 99), probability)

    output = sample_output(1)
    assert float((output == 0).float().mean()) == pytest.approx(0.1, abs=0.005)
    assert float(output.mean()) == pytest.approx(1, abs=0.005)
    assert torch.equal(output, sample_output(1))
    assert not torch.equal(output, sample_output(2))


def test_weights_that_other_code_replaces_are_trained_further(data):
    runs = assert_steps_agree(data, "", step_count=1)
    for run in runs:
        for parameter in run.model.parameters():
            parameter.data = parameter.data * 0.5
    assert_same_training(*runs)
