"""Finds everything in a run that the packed step would bypass or cannot compute."""

from collections.abc import Iterator
from typing import Any

from fairseq.criterions.cross_entropy import CrossEntropyCriterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.tasks import FairseqTask

from fairseq_ext.models.transformer.architecture import (
    find_replaced_methods,
    find_unsupported_features,
    is_user_function,
)
from fairseq_ext.training.flat_parameters import find_trainable_parameters
from fairseq_ext.training.module_monitor import ModuleMonitor

CRITERION_TYPES = (CrossEntropyCriterion, LabelSmoothedCrossEntropyCriterion)
LEGACY_DDP_BACKENDS = ("legacy_ddp", "no_c10d")
DDP_BACKENDS = ("pytorch_ddp", "c10d", *LEGACY_DDP_BACKENDS)


def find_unsupported_settings(cfg: Any, task: Any, model: Any, criterion: Any) -> list[str]:
    """Return the reasons why the run with fairseq's config `cfg` needs fairseq's step."""
    reasons = [
        f"the task has its own {name}"
        for name in ("train_step", "optimizer_step")
        if is_user_function(getattr(task, name)) or is_user_function(getattr(FairseqTask, name))
    ]
    reasons += find_unsupported_features(model)
    if type(criterion) not in CRITERION_TYPES:
        reasons.append(f"the criterion is a {type(criterion).__name__}")
    reasons += [f"criterion.{name} is replaced" for name in find_replaced_methods(criterion)]
    reasons += [f"the run uses {flag}" for flag in _find_unsupported_flags(cfg)]
    if not reasons and ModuleMonitor(model, criterion).has_hooks():
        reasons.append("a module or a parameter has a hook")
    if not find_trainable_parameters(model):
        reasons.append("the model has no trainable parameter")
    return list(dict.fromkeys(reasons))


def _find_unsupported_flags(cfg: Any) -> Iterator[str]:
    distributed = cfg.distributed_training
    if cfg.common.amp:
        yield "--amp"
    if cfg.common.tpu:
        yield "--tpu"
    if cfg.common.quantization_config_path is not None:
        yield "--quantization-config-path"
    if cfg.common.model_parallel_size > 1:
        yield "--model-parallel-size"
    if cfg.optimization.use_bmuf:
        yield "--use-bmuf"
    if distributed.pipeline_model_parallel:
        yield "--pipeline-model-parallel"
    if distributed.zero_sharding != "none":
        yield "--zero-sharding"
    if str(distributed.ddp_backend) not in DDP_BACKENDS:
        yield f"--ddp-backend {distributed.ddp_backend}"
