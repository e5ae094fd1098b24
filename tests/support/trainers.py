"""Builds fairseq's trainer from a command line, and runs updates in the test's own process."""

import copy
from functools import lru_cache

import torch
from fairseq import checkpoint_utils, options, tasks
from fairseq.dataclass.initialize import add_defaults
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.trainer import Trainer

from tests.commands import task_flags
from tests.corpus import PAIRS
from tests.driving import OURS

# Adam's default epsilon would amplify the rounding noise of gradients that are exactly zero.
TRAINING_FLAGS = """--dropout 0 --optimizer adam --adam-eps 1e-3 --lr 0.01 --max-tokens 400 --cpu
    --required-batch-size-multiple 1 --distributed-world-size 1 --num-workers 0
    --decoder-layers 2 --decoder-embed-dim 16 --decoder-ffn-embed-dim 24
    --decoder-attention-heads 2"""
TRANSLATION_FLAGS = """--arch transformer --encoder-layers 2 --encoder-embed-dim 16
    --encoder-ffn-embed-dim 24 --encoder-attention-heads 2"""
SMOOTHING_FLAGS = "--criterion label_smoothed_cross_entropy --label-smoothing 0.1"
PRE_NORM = "--encoder-normalize-before --decoder-normalize-before"
DROPOUT_FLAGS = "--dropout 0.1 --attention-dropout 0.1 --activation-dropout 0.1"
LAYER_DROP = "--encoder-layerdrop 0.4 --decoder-layerdrop 0.4"


@lru_cache(maxsize=4)
def parse_config(data, flags, task, pairs):
    model_flags = "" if "transformer_lm" in flags else TRANSLATION_FLAGS
    arguments = [
        *task_flags(str(data), task, pairs),
        *f"{TRAINING_FLAGS} {model_flags} {flags}".split(),
    ]
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), arguments)
    )
    add_defaults(cfg)
    return cfg


class TrainingRun:
    """What `fairseq-train` sets up. `modify` may change the trainer before the step is selected."""

    def __init__(
        self, data, flags="", step=None, *, task=OURS, pairs=PAIRS, modify=None, checkpoint=None
    ):
        cfg = copy.deepcopy(parse_config(data, flags, task, pairs))
        if step is not None:
            cfg.task.train_step = step
        cfg.checkpoint.restore_file = str(checkpoint or "missing.pt")
        metrics.reset()
        torch.manual_seed(cfg.common.seed)
        self.task = tasks.setup_task(cfg.task)
        self.model = self.task.build_model(cfg.model)
        self.trainer = Trainer(cfg, self.task, self.model, self.task.build_criterion(cfg.criterion))
        if modify is not None:
            modify(self.trainer)
        if checkpoint is None:
            self.iterator = self.trainer.get_train_iterator(epoch=1)
        else:
            _, self.iterator = checkpoint_utils.load_checkpoint(cfg.checkpoint, self.trainer)
        self._updates = self._generate_updates(cfg.optimization.update_freq[0])

    def _generate_updates(self, update_frequency):
        while True:
            batches = self.iterator.next_epoch_itr()
            while batches.has_next():
                count = min(update_frequency, len(batches) - batches.n)
                yield [next(batches) for _ in range(count)]
            self.iterator = self.trainer.get_train_iterator(
                self.iterator.next_epoch_idx, load_dataset=False
            )

    def train(self, step_count):
        """Return the logged values of each step, which are None if it overflowed."""
        return [self.trainer.train_step(next(self._updates)) for _ in range(step_count)]

    def save(self, path):
        self.trainer.consolidate_optimizer()
        self.trainer.save_checkpoint(str(path), {"train_iterator": self.iterator.state_dict()})
        return path

    def get_weights(self, model=None):
        parameters = (model or self.model).parameters()
        return torch.cat([parameter.detach().flatten().float() for parameter in parameters])


def assert_same_training(actual, expected, step_count=4, tolerance=1e-4):
    """Train both runs, and compare their logs and the changes of their weights."""
    initial_weights = expected.get_weights()
    for logs, expected_logs in zip(actual.train(step_count), expected.train(step_count)):
        assert logs.keys() == expected_logs.keys()
        for key, value in expected_logs.items():
            # fairseq rounds logged values to three decimals.
            assert abs(logs[key] - value) <= tolerance * abs(value) + 1.1e-3, key
    distance = (expected.get_weights() - initial_weights).norm()
    assert distance > 0
    assert (actual.get_weights() - expected.get_weights()).norm() <= tolerance * distance


def assert_steps_agree(data, flags, step_count=4, tolerance=1e-4, **run_options):
    """Compare the packed step with fairseq's, and return both runs."""
    if "--length-groups" not in flags:
        flags += " --length-groups 3"
    packed, expected = (
        TrainingRun(data, flags, step, **run_options) for step in ("packed", "fairseq")
    )
    assert_same_training(packed, expected, step_count, tolerance)
    return packed, expected
