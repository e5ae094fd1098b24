"""Without a GPU, fairseq's launcher starts no rank at all, and exits as if it had trained."""

import functools
from typing import Any

from .registry import after_import, replaced


@after_import("fairseq.distributed.utils")
def spawn_cpu_ranks(distributed: Any) -> None:
    import torch

    launch = distributed.call_main

    @functools.wraps(launch)
    def call_main(cfg: Any, main: Any, **kwargs: Any) -> None:
        ranks = cfg.distributed_training
        if cfg.common.tpu or torch.cuda.device_count():
            return launch(cfg, main, **kwargs)
        if ranks.distributed_backend == "nccl":
            ranks.distributed_backend = "gloo"
        if ranks.distributed_world_size == 1 or ranks.distributed_no_spawn:
            return launch(cfg, main, **kwargs)
        # The launcher starts one rank for each device.
        with replaced(torch.cuda, "device_count", lambda: ranks.distributed_world_size):
            return launch(cfg, main, **kwargs)

    distributed.call_main = call_main


@after_import("fairseq.models.distributed_fairseq_model")
def give_cpu_models_no_device_ids(wrapping: Any) -> None:
    wrap = wrapping.DistributedDataParallel

    def wrap_on_any_device(module: Any, **options: Any) -> Any:
        if next(module.parameters()).device.type == "cpu":
            options.update(device_ids=None, output_device=None)
        return wrap(module, **options)

    wrapping.DistributedDataParallel = wrap_on_any_device
