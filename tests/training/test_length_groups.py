"""Batches of several length groups, through the task and its iterator."""

import json
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext.data.grouped_batches import get_length_groups
from fairseq_ext.errors import InputError
from fairseq_ext.inspecting import run as inspected_runs
from fairseq_ext.inspecting.figures import figures_of
from fairseq_ext.sampling.layout import Budget
from fairseq_ext.sampling.length_groups import choose_length_group_count
from tests.commands import task_flags
from tests.data.test_resume import TEMPERATURE, fixed_task, resumed, saved, take_steps
from tests.driving import cost, epoch_batches, ids_of, iterator_of, loaded_task, times_seen
from tests.support.trainers import TRAINING_FLAGS, TRANSLATION_FLAGS, TrainingRun

STORED = Path(__file__).parent.parent / "stored"
FOUR_GROUPS = ["--length-groups", 4]


def count_groups(batches):
    return max(len(get_length_groups(batch)) for batch in batches)


@pytest.mark.parametrize(
    ("budget", "batches_per_update", "expected"),
    [
        (Budget(4096), 1, 8),
        (Budget(4096), 3, 3),
        (Budget(4096), 8, 1),
        (Budget(512), 1, 4),
        (Budget(32), 1, 1),
        (Budget(max_rows=8), 1, 2),
    ],
)
def test_the_default_gives_an_update_eight_groups_unless_tiny(budget, batches_per_update, expected):
    assert choose_length_group_count(budget, batches_per_update) == expected


def test_only_the_packed_step_has_several_groups_by_default(data):
    assert count_groups([TrainingRun(data, "--max-tokens 1024").iterator.first_batch]) == 8
    assert (
        count_groups([TrainingRun(data, "--max-tokens 1024", "fairseq").iterator.first_batch]) == 1
    )
    assert count_groups(epoch_batches(loaded_task(data), max_tokens=1024)) == 1


def test_rows_longer_than_a_groups_share_are_served_within_the_budget(data):
    task = loaded_task(data, *FOUR_GROUPS)
    batches = epoch_batches(task, max_tokens=48)
    assert sorted(ids_of(batches)) == list(range(len(task.dataset("train"))))
    costs = [list(map(cost, get_length_groups(batch))) for batch in batches]
    assert max(map(sum, costs)) <= 48
    assert max(map(max, costs)) > 40


def test_all_groups_of_a_batch_have_one_direction_if_requested(data):
    batches = epoch_batches(loaded_task(data, *FOUR_GROUPS, "--one-direction-per-batch"))
    assert count_groups(batches) == 4
    for batch in batches:
        assert (
            len(
                {int(corpus) for group in get_length_groups(batch) for corpus in group["corpus_id"]}
            )
            == 1
        )


def test_a_curriculum_epoch_has_the_batches_of_one_group(data):
    batches = epoch_batches(loaded_task(data, *FOUR_GROUPS), shuffle=False)
    expected = epoch_batches(loaded_task(data), shuffle=False)
    assert [batch["id"].tolist() for batch in batches] == [
        batch["id"].tolist() for batch in expected
    ]


def test_fixed_shapes_have_one_group(data):
    assert count_groups([TrainingRun(data, "--num-batch-buckets 2").iterator.first_batch]) == 1
    with pytest.raises(InputError, match="--length-groups is 4, but must be 1"):
        epoch_batches(loaded_task(data, *FOUR_GROUPS, "--num-batch-buckets", 2))


@pytest.mark.parametrize(
    ("flags", "settings", "expected_count"),
    [
        ([], {}, 4),
        ([], {"ranks": 3}, 4),
        ([], {"max_tokens": 150}, 4),
        (["--length-groups", 2], {}, 2),
        (["--length-groups", 1], {"ranks": 2}, 1),
    ],
)
def test_a_resume_keeps_coverage_and_its_group_count(data, flags, settings, expected_count):
    first_task = loaded_task(data, *TEMPERATURE, *FOUR_GROUPS)
    before, state = take_steps(first_task, saved(iterator_of(first_task)), 5)
    task = loaded_task(data, *TEMPERATURE, *flags)
    after, state = take_steps(task, state, None, **settings)
    assert count_groups(after) == expected_count
    assert sorted(ids_of(before + after)) == sorted(ids_of(epoch_batches(first_task)))
    next_epoch, _ = take_steps(task, state, None, **settings)
    assert count_groups(next_epoch) == expected_count
    assert all(np.ptp(counts) <= 1 for counts in times_seen(task, before + after + next_epoch))


def test_a_state_of_format_1_has_one_group_under_the_packed_step(tmp_path):
    example = json.loads((STORED / "iterator_state_1.json").read_text())
    task = fixed_task(tmp_path)
    task.expects_packed_step = True
    assert count_groups(epoch_batches(task, max_tokens=512)) == 4
    iterator = resumed(task, example["state"], max_tokens=512)
    assert count_groups(list(iterator.next_epoch_itr())) == 1
    next_iterator = iterator_of(task, iterator.next_epoch_idx, max_tokens=512)
    assert count_groups(list(next_iterator.next_epoch_itr())) == 1


def test_a_stored_state_of_format_2_resumes_with_the_same_batches(tmp_path):
    example = json.loads((STORED / "iterator_state_2.json").read_text())
    task = fixed_task(tmp_path)
    settings = {"max_tokens": 64, "required_batch_size_multiple": 2}
    batches, state = take_steps(task, example["state"], None, **settings)
    batches += take_steps(task, state, None, **settings)[0]
    ids = [[group["id"].tolist() for group in get_length_groups(batch)] for batch in batches]
    assert ids == example["batches"]


@pytest.mark.parametrize(
    ("flags", "expected_count"),
    [("", 3), ("--arch mbart_base", 3), ("--train-step fairseq", 1), ("--cross-self-attention", 1)],
)
def test_inspect_plans_the_batches_that_training_gets(data, flags, expected_count):
    arguments = [*task_flags(str(data)), *f"{TRAINING_FLAGS} {TRANSLATION_FLAGS} {flags}".split()]
    inspected = inspected_runs.set_up(inspected_runs.config_from_flags(arguments))
    figures = figures_of(inspected.iterator)
    batches = list(TrainingRun(data, flags).iterator.next_epoch_itr())
    assert (figures.batches, figures.length_groups) == (len(batches), expected_count)
    tensors = [
        tensor
        for batch in batches
        for group in get_length_groups(batch)
        for tensor in (group["net_input"]["src_tokens"], group["target"])
    ]
    padding = sum(int((tensor == 1).sum()) for tensor in tensors) / sum(
        map(np.size, map(np.asarray, tensors))
    )
    assert figures.padding == pytest.approx(padding)
    _, (shown,) = inspected.iterator.rows_ahead(4, curriculum=0)
    assert sorted(shown) == sorted(batches[4]["id"].tolist())
