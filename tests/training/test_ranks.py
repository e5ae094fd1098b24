"""The packed step on two ranks, which communicate over 127.0.0.1."""

import multiprocessing
import os
from datetime import timedelta

import pytest
import torch

from fairseq_ext.models.transformer import kernels
from tests.commands import free_port
from tests.corpus import write_corpus
from tests.support.trainers import LAYER_DROP, SMOOTHING_FLAGS, TrainingRun, assert_steps_agree

TWO_RANKS = "--distributed-world-size 2"


def start_rank(function, rank, port, arguments):
    torch.distributed.init_process_group(
        "gloo", f"tcp://127.0.0.1:{port}", timedelta(seconds=60), world_size=2, rank=rank
    )
    function(rank, *arguments)
    torch.distributed.barrier()
    os._exit(0)  # gloo's threads can abort a normal exit


def run_on_two_ranks(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    port = free_port()
    processes = [
        context.Process(target=start_rank, args=(function, rank, port, arguments))
        for rank in range(2)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0]


def assert_ranks_agree(run):
    weights = run.get_weights()
    torch.distributed.broadcast(weights, 0)
    assert torch.equal(weights, run.get_weights())


def compare_steps(rank, data, flags, tolerance):
    flags = f"{TWO_RANKS} --batch-size 12 --max-tokens 1000 {flags}"
    packed, _ = assert_steps_agree(data, flags, 6, tolerance, pairs="en-de")
    assert packed.iterator.epoch > 1
    assert len(packed.iterator.current.plan) % 2, "one rank must have had a dummy batch"
    assert_ranks_agree(packed)


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        (
            f"{SMOOTHING_FLAGS} --report-accuracy --clip-norm 0.5 --update-freq 2",
            1e-4,
        ),
        (f"{LAYER_DROP} --length-groups 1 --find-unused-parameters", 1e-4),
        (f"{LAYER_DROP} --length-groups 1 --ddp-backend legacy_ddp --sentence-avg", 1e-4),
        ("--bf16 --ddp-backend legacy_ddp", 0.2),
    ],
)
def test_updates_equal_those_of_fairseq(tmp_path, flags, tolerance):
    data = write_corpus(tmp_path, {"en-de": 60})
    run_on_two_ranks(compare_steps, data, flags, tolerance)


def fail_the_check_on_one_rank(rank, data):
    if rank == 1:
        kernels.apply_activation = lambda hidden, *unused: hidden.detach()
    run = TrainingRun(data, TWO_RANKS)
    assert run.task.packed_step is None
    run.train(2)
    assert_ranks_agree(run)


def test_a_mismatch_on_one_rank_selects_fairseqs_step_on_all(data):
    run_on_two_ranks(fail_the_check_on_one_rank, data)


def check_hook_and_heartbeat(rank, data):
    run = TrainingRun(
        data, f"{TWO_RANKS} {SMOOTHING_FLAGS} --report-accuracy --heartbeat-timeout 99", "packed"
    )
    assert run.iterator.current.plan.length_group_count == 3
    heartbeats = []
    run.trainer.model._heartbeat.set = lambda: heartbeats.append(True)
    if rank == 1:
        run.model.register_forward_hook(lambda *unused: None)
    run.train(3)
    assert len(heartbeats) == 3
    assert_ranks_agree(run)


def test_ranks_stay_in_step_if_one_runs_the_models_own_forward(data):
    run_on_two_ranks(check_hook_and_heartbeat, data)
