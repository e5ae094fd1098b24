"""The packed step: the forward and backward passes of one batch, without padding."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from fairseq import modules, utils
from torch import Tensor

from fairseq_ext.data.base import Batch
from fairseq_ext.data.collation import packing
from fairseq_ext.data.collation.packing import BufferLayout, PackedBatch, UnpackableBatchError
from fairseq_ext.models.transformer import attention
from fairseq_ext.models.transformer.layers import PackedTransformer
from fairseq_ext.training.cuda_graphs import GraphCache, Recorder
from fairseq_ext.training.flat_parameters import FlatParameters
from fairseq_ext.training.loss import STATISTIC_NAMES, ChunkedLoss
from fairseq_ext.training.module_monitor import ModuleMonitor
from fairseq_ext.training.packed_optimizer import PackedOptimizer

logger = logging.getLogger(__name__)


class PackedStep:
    """Accumulates the gradients of batches in `flat`.

    Args:
        model: A supported fairseq model, without a DDP wrapper.
        criterion: A supported fairseq criterion.
        flat: The trainable parameters of `model`.
        kernel: The attention kernel, or None to pad each length group for attention.
        recorder: Records the passes as graphs, if given. It requires `kernel` and no LayerDrop.
        is_compiled: Whether to compile the elementwise functions.
        copies_logs_to_host: Whether logged values are asynchronous copies to the host. They are
            then valid only after the next synchronization, which the gradient norm is.
    """

    def __init__(
        self,
        model: Any,
        criterion: Any,
        flat: FlatParameters,
        *,
        kernel: attention.VariableLengthKernel | None = None,
        recorder: Recorder | None = None,
        is_compiled: bool = False,
        copies_logs_to_host: bool = False,
    ) -> None:
        self.model = model
        self.criterion = criterion
        self.flat = flat
        self.transformer = PackedTransformer(model, flat.find_leaves, is_compiled)
        self.input_keys = ("src_tokens", "prev_output_tokens")[: len(self.transformer.stacks)]
        self._loss = ChunkedLoss(criterion, is_compiled)
        self._kernel = kernel
        self._copies_logs_to_host = copies_logs_to_host
        self._device = flat.weights.device
        self._loss_scale = torch.ones((), device=self._device)
        self.graphs = None if recorder is None else GraphCache(recorder, self._loss_scale)
        self._monitor = ModuleMonitor(model, criterion)
        self._dropout_modules = [
            module for module in model.modules() if isinstance(module, modules.FairseqDropout)
        ]
        self._logged_reasons: set[str] = set()

    def run(
        self, groups: Sequence[Batch], optimizer: PackedOptimizer, is_dummy: bool
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """Return the loss, the sample size and the logged values, as a task's `train_step` does.

        A dummy batch is not computed at all, because no collective operation runs in this step.
        """
        if not self.flat.are_parameters_attached():
            self.flat.attach_parameters()
        if is_dummy:
            log_device = "cpu" if self._copies_logs_to_host else self._device
            statistics = torch.zeros(len(STATISTIC_NAMES), device=log_device)
        elif reason := self._monitor.find_change():
            statistics = self._run_criterion(groups, optimizer, reason)
        else:
            try:
                batch = self.pack_groups(groups)
            except UnpackableBatchError as error:
                statistics = self._run_criterion(groups, optimizer, str(error))
            else:
                statistics = self.accumulate_gradients(batch, optimizer.get_loss_scale())
        if self._copies_logs_to_host:
            statistics = statistics.to("cpu", non_blocking=True, copy=True)
        else:
            statistics = statistics.clone()  # the next replay of a graph overwrites its output
        logs = self._build_logs(groups, statistics)
        return logs["loss"], logs["sample_size"], logs

    def pack_groups(self, groups: Sequence[Batch]) -> PackedBatch:
        if groups[0]["target"].is_cuda:  # after a task's own `prepare_batch`
            groups = utils.apply_to_sample(
                lambda tensor: tensor.to("cpu", non_blocking=True), groups
            )
            torch.cuda.current_stream().synchronize()
        batch = packing.pack_groups(
            groups, self.input_keys, self.criterion.padding_idx, self._loss.ignored_prefix_size
        )
        for rows, stack in zip(batch.stacks, self.transformer.stacks):
            if rows.lengths.max() > stack.max_length:
                raise UnpackableBatchError(f"a row has more than {stack.max_length} tokens")
        return batch

    def accumulate_gradients(self, batch: PackedBatch, loss_scale: float) -> Tensor:
        """Add the gradient of `loss_scale` times the loss, and return the loss's statistics."""
        self._loss_scale.fill_(loss_scale)
        if self.graphs is not None:
            batch = packing.pad_to_static_shape(batch, self.criterion.padding_idx)
        buffer, layout = packing.write_buffer(batch, pin_memory=self._device.type == "cuda")
        run_passes = partial(self._run_passes, batch, layout)
        if self.graphs is None:
            return run_passes(buffer.to(self._device, non_blocking=True))
        captured_constants = (
            self.transformer.is_stochastic,
            self._loss.smoothing,
            *(module.p for module in self._dropout_modules),
        )
        statistics = self.graphs.run((layout, captured_constants), run_passes, buffer)
        self.flat.has_gradient[:] = True
        return statistics

    def _run_passes(self, batch: PackedBatch, layout: BufferLayout, buffer: Tensor) -> Tensor:
        """With a kernel, this depends on `buffer` and `layout` alone, and never synchronizes."""
        inputs, labels = packing.view_buffer(buffer, layout)
        attend: attention.Attention
        if self._kernel is None:
            attend = attention.GroupedAttention(batch, self._device, self.flat.weights.dtype)
        else:
            offsets = [stack.offsets for stack in inputs]
            attend = attention.VariableLengthAttention(self._kernel, offsets, layout.max_length)
        features = self.transformer.compute_features(inputs, attend)
        weight = self.transformer.output_weight
        result = self._loss.compute_gradients(features.detach(), weight, labels, self._loss_scale)
        statistics, feature_gradient = result.statistics, result.feature_gradient
        self.flat.add_gradients([weight], [result.weight_gradient])
        del result  # frees the weight's gradient before the backward pass
        if features.requires_grad:
            leaves = self.flat.leaves
            gradients = torch.autograd.grad(features, leaves, feature_gradient, allow_unused=True)
            self.flat.add_gradients(leaves, gradients)
        return statistics

    def _run_criterion(
        self, groups: Sequence[Batch], optimizer: PackedOptimizer, reason: str
    ) -> Tensor:
        """Run fairseq's own passes on each group, for a batch that cannot be packed."""
        if reason not in self._logged_reasons:
            self._logged_reasons.add(reason)
            logger.info(f"batches run through the model's own forward pass when {reason}")
        self.model.train()
        statistics = torch.zeros(len(STATISTIC_NAMES), device=self._device)
        for group in groups:
            if self._device.type == "cuda":
                group = utils.move_to_cuda(group)
            loss, _, logs = self.criterion(self.model, group)
            optimizer.backward(loss)
            for index, name in enumerate(STATISTIC_NAMES):
                statistics[index] += logs.get(name, 0)
        return statistics

    def _build_logs(self, groups: Sequence[Batch], statistics: Tensor) -> dict[str, Any]:
        """Return the keys that the criterion logs, with the same types on every rank."""
        values = dict(zip(STATISTIC_NAMES, statistics))
        token_count = sum(group["ntokens"] for group in groups)
        row_count = sum(len(group["target"]) for group in groups)
        logs = {
            "loss": values["loss"],
            "ntokens": token_count,
            "nsentences": row_count,
            "sample_size": row_count if self.criterion.sentence_avg else token_count,
        }
        if hasattr(self.criterion, "eps"):
            logs["nll_loss"] = values["nll_loss"]
        if self._loss.reports_accuracy:
            logs.update(n_correct=values["n_correct"], total=values["total"])
        return logs
