"""Predicts whether training will take the packed step, which decides the default batches."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fairseq_ext.tasks.planned_task import PlannedTask
from fairseq_ext.training.step_support import find_unsupported_settings


def predict_packed_step(cfg: Any, task: PlannedTask) -> bool:
    """Apply the trainer's checks to a model whose weights are never written."""
    if task.step_options.train_step != "auto":
        return task.step_options.train_step == "packed"
    if task.step_options.length_groups is not None or not task.mixes_lengths_by_default:
        return False  # the step does not affect the batches
    try:
        with _SkipInitialization():
            model = task.build_model(cfg.model)
            criterion = task.build_criterion(cfg.criterion)
    except Exception:
        # A user's model may need its initial weights. Any other error is the trainer's to report.
        return False
    return not find_unsupported_settings(cfg, task, model, criterion)


class _SkipInitialization(TorchFunctionMode):
    """Leaves weights unwritten, so that they occupy no memory.

    The `meta` device would do the same, but it imports torch's compiler, which takes seconds.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__module__", None) == torch.nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        if function in (torch.Tensor.normal_, torch.Tensor.uniform_, torch.Tensor.copy_):
            return args[0]
        if function is torch.zeros:
            function = torch.empty
        return function(*args, **kwargs)
