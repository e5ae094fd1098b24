"""Chooses between the packed step and fairseq's, in the same way on all ranks."""

import logging
from collections.abc import Iterator
from typing import Any

import torch
from fairseq import modules
from fairseq.distributed import utils as distributed_utils

from fairseq_ext.errors import raise_all
from fairseq_ext.models.transformer import attention
from fairseq_ext.training import cuda_graphs
from fairseq_ext.training.allocator import retain_freed_memory
from fairseq_ext.training.flat_adam import FlatAdam, supports_flat_adam
from fairseq_ext.training.flat_parameters import FlatParameters
from fairseq_ext.training.packed_optimizer import GradientReduction, PackedOptimizer
from fairseq_ext.training.step import PackedStep
from fairseq_ext.training.step_check import find_step_mismatch
from fairseq_ext.training.step_options import StepOptions
from fairseq_ext.training.step_support import LEGACY_DDP_BACKENDS, find_unsupported_settings

logger = logging.getLogger(__name__)

MAX_REPORTED_REASONS = 3


def select_step(trainer: Any, options: StepOptions) -> tuple[PackedStep, PackedOptimizer] | None:
    """Return the packed step and its optimizer for `trainer`, or None for fairseq's step.

    Raises:
        InputError: If `options` require the packed step, and it cannot be used.
    """
    if options.train_step == "fairseq":
        return None
    reasons = find_unsupported_settings(
        trainer.cfg, trainer.task, trainer.get_model(), trainer.get_criterion()
    )
    if options.cuda_graphs:
        reasons += _find_graph_incompatibilities(trainer.get_model())
    if reasons := _gather_reasons(trainer, reasons):
        report_fairseq_step(options, reasons)
        return None

    uses_flat_adam = supports_flat_adam(trainer.optimizer)
    try:
        step = _build_step(trainer, options, uses_flat_adam)
        typical_tokens = (trainer.cfg.dataset.max_tokens or 0) // 2
        mismatch = find_step_mismatch(step, typical_tokens if options.compile_step else 0)
    except Exception as error:
        mismatch = " ".join(f"it raised {type(error).__name__}: {error}".split())
    reasons = [f"the packed step failed its startup check: {mismatch}"] if mismatch else []
    if reasons := _gather_reasons(trainer, reasons):
        report_fairseq_step(options, reasons, logging.WARNING)
        return None

    if not trainer.cuda:
        retain_freed_memory()
    features = ["flat Adam" if uses_flat_adam else "the optimizer's own update"]
    if options.cuda_graphs:
        features.append("CUDA graphs")
    if options.compile_step:
        features.append("compiled functions")
    logger.info(f"using the packed step, with {', '.join(features)}")
    optimizer_class = FlatAdam if uses_flat_adam else PackedOptimizer
    return step, optimizer_class(trainer.optimizer, step.flat, _describe_reduction(trainer))


def report_fairseq_step(
    options: StepOptions, reasons: list[str], log_level: int = logging.INFO
) -> None:
    """Log why fairseq's step is used, or raise InputError if `options` do not permit it."""
    reasons = reasons[:MAX_REPORTED_REASONS]
    if flags := options.list_packed_flags():
        raise_all(reasons, f"{' and '.join(flags)} cannot be honoured")
    logger.log(log_level, f"using fairseq's step, because {'; '.join(reasons)}")


def _gather_reasons(trainer: Any, reasons: list[str]) -> list[str]:
    """Return the distinct `reasons` of all ranks."""
    if trainer.data_parallel_world_size == 1:
        return reasons
    local_reasons = [reason[:500] for reason in reasons[:MAX_REPORTED_REASONS]]
    gathered = distributed_utils.all_gather_list(local_reasons, trainer.data_parallel_process_group)
    return list(dict.fromkeys(reason for rank_reasons in gathered for reason in rank_reasons))


def _build_step(trainer: Any, options: StepOptions, uses_flat_adam: bool) -> PackedStep:
    model = trainer.get_model()
    gradient_dtype = torch.float32 if uses_flat_adam else next(model.parameters()).dtype
    return PackedStep(
        model,
        trainer.get_criterion(),
        FlatParameters(model, gradient_dtype),
        kernel=attention.select_kernel(model),
        recorder=cuda_graphs.CudaGraphRecorder() if options.cuda_graphs else None,
        is_compiled=options.compile_step,
        # With several ranks, the trainer reads the logs before it computes the gradient norm.
        copies_logs_to_host=trainer.data_parallel_world_size == 1,
    )


def _find_graph_incompatibilities(model: Any) -> Iterator[str]:
    if attention.select_kernel(model) is None:
        yield (
            "--cuda-graphs needs an NVIDIA GPU and a head width that is a multiple of 8 up to 128; "
            "with --attention-dropout, also --fp16 or --bf16 and compute capability 8.0"
        )
    if _has_layer_drop(model):
        yield "a CUDA graph would always run the same layers under LayerDrop"


def _has_layer_drop(model: Any) -> bool:
    return any(isinstance(module, modules.LayerDropModuleList) for module in model.modules())


def _describe_reduction(trainer: Any) -> GradientReduction | None:
    if trainer.data_parallel_world_size == 1:
        return None
    distributed = trainer.cfg.distributed_training
    model = trainer.get_model()
    # legacy_ddp has no communication hooks, and gives skipped layers a zero gradient.
    is_legacy = str(distributed.ddp_backend) in LEGACY_DDP_BACKENDS
    compresses = distributed.ddp_comm_hook == "fp16" and not is_legacy
    return GradientReduction(
        process_group=trainer.data_parallel_process_group,
        dtype=torch.float16 if compresses else next(model.parameters()).dtype,
        merges_gradient_flags=_has_layer_drop(model) and not is_legacy,
    )
