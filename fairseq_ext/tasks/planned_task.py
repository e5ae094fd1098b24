"""What all our tasks share: the plan's iterator, and steps that understand its filler batches."""

from typing import Any, ClassVar

import torch
from fairseq import utils
from fairseq.tasks import FairseqTask

from fairseq_ext.data.base import Batch, PlannedDataset
from fairseq_ext.data.catalog import Grouping
from fairseq_ext.data.filling import BLANK_ROWS
from fairseq_ext.data.grouped_batches import LENGTH_GROUPS, get_length_groups
from fairseq_ext.data.iterator import PlanIterator
from fairseq_ext.data.planner import PlanSettings
from fairseq_ext.data.serving import FILLER, Serving
from fairseq_ext.errors import InputError
from fairseq_ext.models.transformer.architecture import is_user_function
from fairseq_ext.sampling.layout import Budget
from fairseq_ext.sampling.length_groups import choose_length_group_count
from fairseq_ext.tasks import validation_losses
from fairseq_ext.tasks.embedding_check import check_embeddings_on_load
from fairseq_ext.tasks.legacy_models import as_command_line_would_give
from fairseq_ext.tasks.planned_config import PlannedConfig, as_plain_config
from fairseq_ext.tasks.sampling_options import sampling_from
from fairseq_ext.training.packed_optimizer import PackedOptimizer
from fairseq_ext.training.step import PackedStep
from fairseq_ext.training.step_options import parse_step_options
from fairseq_ext.training.step_selection import report_fairseq_step
from fairseq_ext.training.trainer import PackedTrainer


class PlannedTask(FairseqTask):
    config_class: ClassVar[type[PlannedConfig]] = PlannedConfig
    # The task's options that an argparse model reads from the shared namespace.
    model_options: ClassVar[tuple[str, ...]] = ()
    # What `fairseq.trainer.Trainer(cfg, task, ...)` builds.
    trainer_class = PackedTrainer
    mixes_lengths_by_default: ClassVar[bool] = True

    def __init__(self, cfg: Any, **kwargs: Any) -> None:
        # A subclass that is registered with a config of its own keeps its fields.
        cfg = as_plain_config(getattr(type(self), "__dataclass", None) or self.config_class, cfg)
        if cfg.num_batch_buckets < 0:
            raise InputError(
                f"--num-batch-buckets is {cfg.num_batch_buckets}, and must be 0 or more"
            )
        super().__init__(cfg)
        self.args = cfg  # the name that subclasses of fairseq's older tasks use
        if cfg.fix_batches_to_gpus:
            raise InputError(
                "--fix-batches-to-gpus is for datasets that each rank preloads; here all ranks "
                "share mapped files, and batches are drawn anew each epoch"
            )
        self.sampling = sampling_from(cfg)
        self.step_options = parse_step_options(cfg)
        # The trainer sets `packed_step`, `expects_packed_step` and `is_step_selected`.
        # `inspect` sets only `expects_packed_step`, which decides the default length groups.
        self.packed_step: PackedStep | None = None
        self.expects_packed_step = False
        self.is_step_selected = False
        self.train_iterator: PlanIterator | None = None
        self._last_iterators: dict[str | None, PlanIterator] = {}
        self._model_positions: list[Any] = []
        self.evaluated: PlanIterator | None = None  # the last iterator that was not for training
        self.evaluated_labels: list[str] = []
        self._validating_on_train = False

    def open_split(self, split: str, combine: bool, purpose: str) -> PlannedDataset | None:
        """`purpose` is `train`, `validate` or `decode`. None means that there is no such split."""
        raise NotImplementedError

    def prepare_batch(self, batch: Batch, training: bool) -> Batch:
        """Override this to change batches. Torch is seeded by the update, so resumes are exact."""
        return batch

    def validation_labels(self, dataset: PlannedDataset) -> list[str]:
        """For each corpus, the name of the figures that it counts towards. Empty for none."""
        return []

    def prepare_validation(self, dataset: PlannedDataset) -> list[str]:
        """The metrics that validation will give for each label."""
        return ["loss", "ppl"]

    def prepare_for_checkpoint(self, model: Any, from_checkpoint: bool) -> None:
        check_embeddings_on_load(model)

    def usual_model_positions(self) -> Any:
        """The limits that a model would have, for planning without one."""
        return self.max_positions()

    def has_sharded_data(self, split: str) -> bool:
        """The iterator moves from shard to shard itself, so the trainer need not reload."""
        return False

    def load_dataset(
        self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any
    ) -> None:
        if self.cfg.path is not None or task_cfg is not None:
            purpose = "decode"
        else:
            purpose = "train" if split == self.cfg.train_subset else "validate"
        self.datasets.pop(split, None)
        self._last_iterators.pop(split, None)
        dataset = self.open_split(split, combine, purpose)
        if dataset is None:
            return
        self.datasets[split] = dataset
        if purpose == "validate" and self._model_positions and not self.cfg.disable_validation:
            metrics = self.prepare_validation(dataset)
            validation_losses.check_best_metric(
                self.cfg, metrics, self.validation_labels(dataset), split
            )
            # A row that is too long must stop the run now, not after its first epoch.
            _ = self.get_batch_iterator(
                dataset,
                max_tokens=self.cfg.max_tokens_valid,
                max_positions=utils.resolve_max_positions(
                    self.max_positions(), *self._model_positions
                ),
                ignore_invalid_inputs=self.cfg.skip_invalid_size_inputs_valid_test,
                seed=self.cfg.seed,
            ).first_batch

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        self._validating_on_train = self.cfg.train_subset in self.cfg.valid_subset.split(",")

    def get_batch_iterator(
        self,
        dataset: Any,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
        required_batch_size_multiple: int = 1,
        seed: int = 1,
        num_shards: int = 1,
        shard_id: int = 0,
        num_workers: int = 0,
        epoch: int = 1,
        data_buffer_size: int = 0,
        disable_iterator_cache: bool = False,
        skip_remainder_batch: bool = False,
        grouped_shuffling: bool = False,
        update_epoch_batch_itr: bool = False,
    ) -> PlanIterator:
        """`seed` moves under --update-ordered-indices-seed, so the plan takes the run's own."""
        cfg = self.cfg
        if any(
            n is not None and n < 1
            for n in (max_tokens, max_sentences, required_batch_size_multiple, *cfg.update_freq)
        ):
            raise InputError(
                "--update-freq, --max-tokens, --batch-size and its multiple must be 1 or more"
            )
        if not isinstance(dataset, PlannedDataset):
            raise InputError(
                f"this task cannot plan a {type(dataset).__name__}; wrap it in "
                "fairseq_ext.data.MultiCorpusDataset"
            )
        split = next((name for name, loaded in self.datasets.items() if loaded is dataset), None)
        if split == cfg.train_subset and self._validating_on_train:
            # Each row once, and apart from the training run's order and history.
            self._validating_on_train, split = False, None
            dataset = self.open_split(cfg.train_subset, True, "validate")
        training = dataset.mixture is not None and split in (cfg.train_subset, None)
        if split is not None and cfg.path is not None and num_shards == 1:
            num_shards, shard_id = cfg.num_shards, cfg.shard_id  # fairseq-generate drops them
        elif training and (cfg.num_shards, cfg.shard_id) != (1, 0):
            raise InputError("--num-shards and --shard-id are for decoding; training has ranks")
        if not 0 <= shard_id < num_shards:
            raise InputError(f"--shard-id {shard_id} is not below --num-shards {num_shards}")

        budget = Budget(
            max_tokens, max_sentences, required_batch_size_multiple, cfg.required_seq_len_multiple
        ).with_shapes(dataset.get_batch_shapes())
        shape_count = cfg.num_batch_buckets if training else 0
        if shape_count and (budget.shapes or not dataset.reads_in_bulk):
            raise InputError(
                "--num-batch-buckets cannot pad a dataset that has shapes or a collater of its own"
            )
        length_groups = self._get_required_length_groups(dataset, budget) if training else 1
        settings = PlanSettings(
            budget,
            dataset.limits(max_positions, budget.longest),
            cfg.seed,
            self._training_grouping() if training else Grouping.CORPUS,
            num_shards if training and (grouped_shuffling or cfg.one_direction_per_step) else 1,
            ignore_invalid_inputs,
            shape_count,
            length_groups=length_groups or self._choose_length_groups(budget, num_shards),
            keep_stored_length_groups=length_groups is None,
        )
        serving = Serving(
            training,
            num_shards,
            shard_id,
            num_workers,
            data_buffer_size,
            skip_remainder_batch,
            cfg.update_freq,
            pin_memory=not (
                training and self.packed_step and not is_user_function(self.prepare_batch)
            ),
        )
        previous = self._last_iterators.get(split)
        if previous is not None and previous.dataset is not dataset:
            previous = None
        iterator = self._last_iterators[split] = PlanIterator(
            dataset, settings, serving, epoch, previous
        )
        if training:
            self.train_iterator = iterator
        else:
            self.evaluated, self.evaluated_labels = iterator, self.validation_labels(dataset)
        return iterator

    def _get_required_length_groups(self, dataset: PlannedDataset, budget: Budget) -> int | None:
        """Return the group count that the options or the dataset fix, or None if neither does."""
        requested_count = self.step_options.length_groups
        if dataset.reads_in_bulk and not budget.shapes and not self.cfg.num_batch_buckets:
            return requested_count
        if requested_count not in (None, 1):
            raise InputError(
                f"--length-groups is {requested_count}, but must be 1 with --num-batch-buckets, "
                "and for a dataset that has its own batch shapes or collater"
            )
        return 1

    def _choose_length_groups(self, budget: Budget, world_size: int) -> int:
        if not (self.mixes_lengths_by_default and self.expects_packed_step):
            return 1
        return choose_length_group_count(budget, world_size * min(self.cfg.update_freq))

    def _training_grouping(self) -> Grouping:
        cfg = self.cfg
        apart = cfg.one_direction_per_batch or cfg.one_direction_per_step
        return Grouping.DIRECTION if apart or cfg.sampling_method == "RoundRobin" else Grouping.NONE

    def model_arguments(self, cfg: Any) -> Any:
        shared = {name: getattr(self.cfg, name) for name in self.model_options}
        return as_command_line_would_give(cfg, shared)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(
            cfg if from_checkpoint else self.model_arguments(cfg), from_checkpoint
        )
        self._model_positions = [model.max_positions()]
        self.prepare_for_checkpoint(model, from_checkpoint)
        return model

    def train_step(
        self,
        sample: Batch,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> tuple[Any, Any, dict[str, Any]]:
        if self.train_iterator is not None:
            self.train_iterator.note_update(update_num + 1)
        filler = sample.get(FILLER, False)
        is_dummy = ignore_grad or filler
        if self.packed_step is not None and isinstance(optimizer, PackedOptimizer):
            groups = [
                self.prepare_batch(group, training=True) for group in get_length_groups(sample)
            ]
            loss, sample_size, logs = self.packed_step.run(groups, optimizer, is_dummy)
            sample = groups[0]  # a batch with blank rows has one group
        else:
            self._check_fairseq_step(sample)
            sample = self.prepare_batch(sample, training=True)
            loss, sample_size, logs = super().train_step(
                sample, model, criterion, optimizer, update_num, is_dummy
            )
        if blank_rows := sample.get(BLANK_ROWS):
            # Criteria count a batch's sentences by its height.
            if logs.get("nsentences") == len(sample["id"]):
                logs["nsentences"] -= blank_rows
            if self.cfg.sentence_avg and sample_size == len(sample["id"]):
                logs["sample_size"] = sample_size = sample_size - blank_rows
        if not filler:
            return loss, sample_size, logs
        # Ranks sum their logs by position, so the keys and their kinds must stay.
        summable = {k: v for k, v in logs.items() if isinstance(v, int | float | torch.Tensor)}
        return loss, sample_size * 0, {key: value * 0 for key, value in summable.items()}

    def _check_fairseq_step(self, sample: Batch) -> None:
        """Handle a training loop that is not `trainer_class`, and so has selected no step."""
        if not self.is_step_selected and self.step_options.train_step != "fairseq":
            report_fairseq_step(
                self.step_options, ["the trainer is not fairseq.trainer.Trainer itself"]
            )
            self.is_step_selected = True
        if LENGTH_GROUPS in sample:
            raise InputError(
                "the batch has several length groups, which only fairseq.trainer.Trainer splits; "
                "pass --length-groups 1"
            )

    def valid_step(
        self, sample: Batch, model: Any, criterion: Any
    ) -> tuple[Any, Any, dict[str, Any]]:
        sample = self.prepare_batch(sample, training=False)
        loss, sample_size, logs = super().valid_step(sample, model, criterion)
        if self.evaluated is not None and self.evaluated_labels and "corpus_id" in sample:
            serving, summed = self.evaluated.serving, self.logging_outputs_can_be_summed(criterion)
            place = (serving.world_size, serving.rank) if summed else (1, 0)
            logs[validation_losses.KEY] = validation_losses.loss_table(
                *place, int(sample["corpus_id"][0]), loss, sample_size, logs
            )
        return loss, sample_size, logs

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        validation_losses.log_losses(self.evaluated_labels, logging_outputs)

    def post_validate(self, model: Any, stats: dict[str, Any], aggregate: Any) -> None:
        validation_losses.keep_the_line_short(
            stats, self.evaluated_labels, self.cfg.best_checkpoint_metric
        )
