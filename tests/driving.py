"""Builds tasks from command lines, and drives them as fairseq's trainer does."""

import numpy as np
import torch
from fairseq import options, tasks, utils

from tests.corpus import PAIRS

OURS, STOCK = "multi_simple_epoch", "translation_multi_simple_epoch"


def make_task(data, *flags, task=OURS, pairs=PAIRS):
    line = [data, "--user-dir", "fairseq_ext", "--task", task, "--arch", "transformer_tiny"]
    line += ["--lang-pairs", pairs] if pairs else []
    args = options.parse_args_and_arch(options.get_training_parser(), [*map(str, [*line, *flags])])
    # The model's parser takes these over, and fairseq's slow conversion to Hydra fills them in.
    for side in ("source", "target") if task == STOCK else ():
        vars(args).setdefault(f"max_{side}_positions", 1024)
    return tasks.setup_task(args)


def decoding_task(data, path, *flags):
    line = [data, "--user-dir", "fairseq_ext", "--task", OURS, "--path", path, *flags]
    parser = options.get_interactive_generation_parser()
    return tasks.setup_task(options.parse_args_and_arch(parser, [*map(str, line)]))


def loaded_task(data, *flags, **named):
    task = make_task(data, *flags, **named)
    task.load_dataset("train", combine=True, epoch=1)
    return task


def iterator_of(task, epoch=1, ranks=1, rank=0, max_tokens=256, split="train", **named):
    iterator = task.get_batch_iterator(
        dataset=task.dataset(split),
        max_tokens=max_tokens,
        max_positions=utils.resolve_max_positions(task.max_positions(), max_tokens),
        num_shards=ranks,
        shard_id=rank,
        epoch=epoch,
        **{"ignore_invalid_inputs": True, **named},
    )
    assert iterator.first_batch
    return iterator


def epoch_batches(task, epoch=1, shuffle=True, **named):
    return list(iterator_of(task, epoch, **named).next_epoch_itr(shuffle=shuffle))


def ids_of(batches):
    rows = [batch["id"].numpy() for batch in batches if batch and not batch.get("filler")]
    return np.concatenate([np.zeros(0, dtype=np.int64), *rows])


def times_seen(task, batches):
    """For each corpus, how often each of its rows is in the batches."""
    dataset = task.dataset("train")
    counts = np.bincount(ids_of(batches), minlength=len(dataset))
    return np.split(counts, dataset.offsets[1:-1])


def cost(batch):
    return max(batch["net_input"]["src_tokens"].numel(), batch["target"].numel())


def assert_same(ours, theirs, where="batch"):
    if isinstance(theirs, dict):
        assert set(ours) == set(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}.{key}")
    elif torch.is_tensor(theirs):
        assert ours.dtype == theirs.dtype, where
        assert torch.equal(ours, theirs), where
    else:
        assert ours == theirs, where
