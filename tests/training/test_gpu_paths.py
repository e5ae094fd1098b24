"""The GPU code paths, as far as they run without a GPU."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from fairseq_ext.data.collation import packing
from fairseq_ext.data.grouped_batches import get_length_groups
from fairseq_ext.models.transformer import attention, kernels
from fairseq_ext.training import cuda_graphs, loss
from fairseq_ext.training.flat_parameters import FlatParameters
from fairseq_ext.training.step import PackedStep
from tests.support.trainers import (
    DROPOUT_FLAGS,
    PRE_NORM,
    SMOOTHING_FLAGS,
    TrainingRun,
    assert_same_training,
)

ONE_LAYER = "--encoder-layers 1 --decoder-layers 1"


class TracingRecorder:
    """Like a CUDA graph, a trace freezes shapes and Python values, and rejects synchronization."""

    def record(self, function, argument):
        with torch.random.fork_rng(devices=[]):
            trace = make_fx(lambda buffer: function(buffer))(argument)
        return partial(torch.no_grad()(trace), argument)


def run_dense_kernel(heads, query_offsets, key_offsets, max_length, dropout, is_causal):
    """Like the GPU kernels, it is wrong for tokens outside the rows or past `max_length`."""
    queries, keys = (torch.arange(len(tensor), dtype=torch.int32) for tensor in heads[:2])
    query_rows = torch.searchsorted(query_offsets, queries, right=True)
    key_rows = torch.searchsorted(key_offsets, keys, right=True)
    mask = query_rows[:, None] == key_rows
    if is_causal:
        mask = mask & (queries[:, None] >= keys)
    inputs = (tensor.transpose(0, 1) for tensor in heads)
    context = functional.scaled_dot_product_attention(*inputs, mask, dropout).transpose(0, 1)
    is_valid = (queries < query_offsets[-1]) & (
        queries - query_offsets[query_rows - 1] < max_length
    )
    return torch.where(is_valid[:, None, None], context, torch.nan)


@pytest.fixture
def simulated_gpu(monkeypatch):
    monkeypatch.setattr(attention, "select_kernel", lambda model: run_dense_kernel)
    monkeypatch.setattr(cuda_graphs, "CudaGraphRecorder", TracingRecorder)
    monkeypatch.setattr(kernels, "MIN_NUMPY_DROPOUT_SIZE", float("inf"))


@pytest.mark.parametrize("gpu_flags", ["", "--cuda-graphs"])
def test_variable_length_attention_and_graph_replays_equal_fairseq(data, gpu_flags, simulated_gpu):
    flags = f"{ONE_LAYER} {PRE_NORM} {SMOOTHING_FLAGS} --report-accuracy"
    flags += " --update-freq 2 --length-groups 3"
    run = TrainingRun(data, f"{flags} {gpu_flags}", "packed")
    assert_same_training(run, TrainingRun(data, flags, "fairseq"), step_count=4)
    if gpu_flags:
        # The startup check records two, so some of the 8 batches replayed another's graph.
        assert 1 < len(run.task.packed_step.graphs) - 2 < 8


def test_graphs_follow_the_seed_and_the_loss_scale(data, simulated_gpu):
    run = TrainingRun(data, f"{ONE_LAYER} {DROPOUT_FLAGS} --cuda-graphs")
    step = run.task.packed_step
    batch = step.pack_groups(get_length_groups(run.iterator.first_batch))

    def compute_gradient(seed, loss_scale):
        torch.manual_seed(seed)
        step.flat.zero_gradients()
        step.accumulate_gradients(batch, loss_scale)
        return step.flat.gradients / loss_scale

    while_recording = compute_gradient(seed=1, loss_scale=1)
    assert torch.equal(compute_gradient(seed=1, loss_scale=4), while_recording)
    assert not torch.allclose(compute_gradient(seed=2, loss_scale=1), while_recording)


def test_training_continues_without_graphs_if_recording_runs_out_of_memory(
    data, simulated_gpu, monkeypatch, caplog
):
    def fail_to_record(*unused):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(TracingRecorder, "record", fail_to_record)
    run = TrainingRun(data, "--cuda-graphs --length-groups 3")
    assert_same_training(run, TrainingRun(data, "--length-groups 3", "fairseq"), step_count=2)
    assert caplog.text.count("continuing without graphs") == 1


def test_the_tracing_recorder_rejects_the_synchronization_in_fairseqs_forward(data):
    run = TrainingRun(data, step="fairseq")
    inputs = run.iterator.first_batch["net_input"]
    with pytest.raises(RuntimeError, match="get value out of a tracing tensor"):
        TracingRecorder().record(
            lambda tokens: run.model.encoder(tokens)["encoder_out"][0], inputs["src_tokens"]
        )


@pytest.mark.parametrize(
    "kernel", [attention.run_flash_kernel, attention.run_memory_efficient_kernel]
)
def test_the_gpu_kernels_run_forward_and_backward_on_meta(data, kernel):
    run = TrainingRun(data, f"{DROPOUT_FLAGS} {SMOOTHING_FLAGS} --decoder-langtok", "packed")
    batch = run.task.packed_step.pack_groups(get_length_groups(run.iterator.first_batch))
    model = run.task.build_model(run.trainer.cfg.model).to("meta", torch.bfloat16)
    assert len(model.decoder.output_projection.weight) % 64  # so the loss pads the vocabulary
    flat = FlatParameters(model, torch.float32)
    step = PackedStep(model, run.trainer.get_criterion(), flat, kernel=kernel)
    assert step.accumulate_gradients(batch, loss_scale=1).shape == (4,)
    assert flat.has_gradient.all()


@pytest.mark.skipif(not torch._dynamo.is_dynamo_supported(), reason="torch.compile is unavailable")
def test_compiled_functions_equal_fairseq_and_compile_once(data, monkeypatch):
    graphs = []

    def count_graph(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=count_graph))
    monkeypatch.setattr(loss, "CPU_VOCABULARY_MULTIPLE", 64)
    flags = f"{SMOOTHING_FLAGS} --decoder-langtok --length-groups 3 --dropout 1e-12"
    run = TrainingRun(data, f"{flags} --compile-step")
    graph_count = len(graphs)
    assert_same_training(run, TrainingRun(data, flags, "fairseq"))
    assert len(graphs) == graph_count >= 3


def test_a_padded_vocabulary_changes_no_result(data, monkeypatch):
    monkeypatch.setattr(loss, "CPU_VOCABULARY_MULTIPLE", 64)
    flags = f"{SMOOTHING_FLAGS} --decoder-langtok --report-accuracy --length-groups 3"
    assert_same_training(TrainingRun(data, flags, "packed"), TrainingRun(data, flags, "fairseq"))


@pytest.mark.parametrize("seed", range(20))
def test_static_shapes_cover_every_token_with_nonempty_rows(seed):
    random = np.random.default_rng(seed)
    row_count = random.choice([1, 15, 16, 300, 2000])
    stacks = []
    for max_length in random.choice([1, 30, 128, 700], 2):
        lengths = random.integers(1, max_length + 1, row_count)
        tokens = np.full(lengths.sum(), 5)
        stacks.append(packing.PackedRows(tokens, tokens, lengths))
    max_length = max(int(rows.lengths.max()) for rows in stacks)
    batch = packing.PackedBatch(tuple(stacks), tokens, np.array([row_count]), max_length)
    padded = packing.pad_to_static_shape(batch, pad_index=1)
    for rows in padded.stacks:
        assert rows.lengths.sum() == len(rows.tokens) == len(padded.labels)
        assert 1 <= rows.lengths.min() <= rows.lengths.max() <= padded.max_length
    assert (padded.labels != 1).sum() == len(tokens)
