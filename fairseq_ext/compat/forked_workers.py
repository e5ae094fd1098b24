"""Python 3.14 no longer forks a loader's workers, so each epoch's would import torch anew.

They would also need datasets that pickle, which fairseq never asked of a single process.
"""

import multiprocessing
import sys
from typing import Any

from .registry import Overlaid, after_import


def worker_context(workers: int) -> str | None:
    """The `multiprocessing_context` of a `DataLoader`. None leaves the choice to Python."""
    is_new_default = (
        sys.version_info >= (3, 14)
        and sys.platform == "linux"
        and multiprocessing.get_start_method(allow_none=True) in (None, "forkserver")
    )
    return "fork" if workers and is_new_default else None


@after_import("fairseq.data.iterators")
def fork_stock_workers(iterators: Any) -> None:
    import torch

    def loader(*args: Any, num_workers: int, **options: Any) -> Any:
        options.update(num_workers=num_workers, multiprocessing_context=worker_context(num_workers))
        return torch.utils.data.DataLoader(*args, **options)

    data = Overlaid(torch.utils.data, DataLoader=loader)
    iterators.torch = Overlaid(torch, utils=Overlaid(torch.utils, data=data))
