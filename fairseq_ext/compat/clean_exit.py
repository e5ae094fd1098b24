"""fairseq never closes its process group, so a rank can abort as it exits, after a good run."""

import functools
import gc
from typing import Any

from .registry import after_import


@after_import("fairseq.distributed.utils")
def close_the_process_group(distributed: Any) -> None:
    import torch

    run_rank = distributed.distributed_main

    @functools.wraps(run_rank)
    def distributed_main(*args: Any, **kwargs: Any) -> None:
        callers_own = torch.distributed.is_initialized()
        run_rank(*args, **kwargs)
        if torch.distributed.is_initialized() and not callers_own:
            # A group's threads stop only when its last holder lets go: fairseq, or the trainer.
            vars(distributed.get_global_group).pop("_global_group", None)
            gc.collect()
            torch.distributed.destroy_process_group()

    distributed.distributed_main = distributed_main
