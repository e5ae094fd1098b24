"""fairseq's trainer, extended with the packed step and with exact resumes in half precision."""

from types import SimpleNamespace
from typing import Any

import torch
from fairseq.distributed import DistributedTimeoutWrapper
from fairseq.trainer import Trainer

from fairseq_ext.data.base import Batch
from fairseq_ext.data.grouped_batches import get_length_groups
from fairseq_ext.data.serving import FILLER
from fairseq_ext.models.transformer.architecture import is_user_function
from fairseq_ext.training import master_weights
from fairseq_ext.training.flat_parameters import find_trainable_parameters
from fairseq_ext.training.packed_optimizer import PackedOptimizer
from fairseq_ext.training.step_selection import select_step

# The parts of the config that `Trainer.train_step` reads.
STEP_CONFIG_SECTIONS = ("checkpoint", "common", "distributed_training", "ema", "optimization")


class PackedTrainer(Trainer):
    """Keeps fairseq's control flow for an update, around the packed step and its optimizer.

    The step is selected after the checkpoint is loaded and before the first epoch is planned,
    because the default number of length groups depends on it.
    """

    cfg: Any
    _optimizer: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._full_config = self.cfg
        self._step_config: SimpleNamespace | None = None
        self._is_in_packed_update = False
        self._release_step()

    def _select_step(self) -> None:
        if self.task.is_step_selected:
            return
        if selection := select_step(self, self.task.step_options):
            self.task.packed_step, self._optimizer = selection
            self.task.expects_packed_step = True
        self.task.is_step_selected = True

    def _release_step(self) -> None:
        if isinstance(self._optimizer, PackedOptimizer):
            self._optimizer = self._optimizer.unwrap()
        self.task.packed_step = None
        self.task.expects_packed_step = False
        self.task.is_step_selected = False

    def reinitialize(self) -> None:
        self._release_step()
        super().reinitialize()

    def get_train_iterator(self, *args: Any, **kwargs: Any) -> Any:
        self._select_step()
        self._step_config = None  # so that changes to the config apply from the next epoch
        return super().get_train_iterator(*args, **kwargs)

    def train_step(self, samples: list[Batch], raise_oom: bool = False) -> Any:
        self._select_step()
        if self.task.packed_step is None:
            return super().train_step(self._split_length_groups(samples), raise_oom)

        wrapped_model = super().model
        if isinstance(wrapped_model, DistributedTimeoutWrapper) and wrapped_model._heartbeat:
            wrapped_model._heartbeat.set()  # its `forward` would do this
        if self._step_config is None:
            # Reading an OmegaConf value is slow, and an update reads about thirty.
            sections = {name: dict(self.cfg[name]) for name in STEP_CONFIG_SECTIONS}
            self._step_config = SimpleNamespace(
                **{name: SimpleNamespace(**values) for name, values in sections.items()}
            )
        self._full_config = self.cfg
        self.cfg = self._step_config
        self._is_in_packed_update = True
        try:
            return super().train_step(samples, raise_oom)
        finally:
            self.cfg = self._full_config
            self._is_in_packed_update = False

    def _split_length_groups(self, samples: list[Batch]) -> list[Batch]:
        """Return each length group as a micro-batch, for fairseq's step."""
        micro_batches = [group for sample in samples for group in get_length_groups(sample or {})]
        iterator = self.task.train_iterator
        if self.is_fsdp and iterator is not None:
            # FSDP communicates in every micro-batch, so all ranks need the same number.
            expected_count = len(samples) * iterator.current.plan.length_group_count
            dummy_batch = {**micro_batches[-1], FILLER: True}
            micro_batches += [dummy_batch] * (expected_count - len(micro_batches))
        return micro_batches

    @property
    def model(self) -> Any:
        return _TrainingModel(self._model) if self._is_in_packed_update else super().model

    def _set_seed(self) -> None:
        """Seed only the generators in use. torch records a stack trace for each absent device."""
        if not self._is_in_packed_update:
            super()._set_seed()
            return
        seed = self.cfg.common.seed + self.get_num_updates()
        torch.default_generator.manual_seed(seed)
        if self.cuda:
            torch.cuda.manual_seed(seed)

    def _prepare_sample(self, sample: Batch, is_dummy: bool = False) -> tuple[Batch, bool]:
        """Keep a batch on the host for packing, unless the task's hook expects it on the device."""
        if sample and self._is_in_packed_update and not is_user_function(self.task.prepare_batch):
            return sample, False
        return super()._prepare_sample(sample, is_dummy)

    def _reduce_and_log_stats(self, logging_outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_packed_update and not is_user_function(self.task.reduce_metrics):
            # Meters update much faster with numbers than with tensors.
            logging_outputs = [
                {
                    key: value.item() if torch.is_tensor(value) else value
                    for key, value in logs.items()
                }
                for logs in logging_outputs
            ]
        return super()._reduce_and_log_stats(logging_outputs, *args, **kwargs)

    def save_checkpoint(self, filename: str, extra_state: dict[str, Any]) -> Any:
        """A failing update calls this for `crash.pt`, which needs the real config and model."""
        if not self._is_in_packed_update:
            return super().save_checkpoint(filename, extra_state)
        self.cfg = self._full_config
        self._is_in_packed_update = False
        try:
            return super().save_checkpoint(filename, extra_state)
        finally:
            self._is_in_packed_update = True

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        optimizer = self.optimizer
        if isinstance(optimizer, PackedOptimizer):
            state["optimizer_history"][-1]["optimizer_name"] = type(optimizer.wrapped).__name__
        if "last_optimizer_state" not in state or self.pipeline_model_parallel:
            return state
        if isinstance(optimizer, PackedOptimizer):
            weights = optimizer.view_master_weights()
        else:
            parameters = find_trainable_parameters(self.get_model())
            weights = master_weights.view_master_weights(optimizer, parameters)
        if stored := master_weights.serialize_state(weights, getattr(optimizer, "scaler", None)):
            state["extra_state"][master_weights.STATE_KEY] = stored
        return state

    def load_checkpoint(
        self, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        self._release_step()
        extra_state = super().load_checkpoint(filename, reset_optimizer, *args, **kwargs)
        stored = (extra_state or {}).pop(master_weights.STATE_KEY, None)
        if stored is not None and not reset_optimizer and not self.pipeline_model_parallel:
            parameters = find_trainable_parameters(self.get_model())
            master_weights.restore_state(stored, self.optimizer, parameters)
        return extra_state


class _TrainingModel:
    """The trainer's view of the model during a packed update, which does not use DDP."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model

    def train(self) -> None:
        """Visit the submodules only after validation, and not in every update."""
        if not self._model.training:
            self._model.train()
