"""`FairseqTask.train_step` calls the deprecated `torch.cuda.amp.autocast`."""

from functools import partial
from types import SimpleNamespace
from typing import Any

from .registry import Overlaid, after_import


@after_import("fairseq.tasks.fairseq_task")
def use_torch_autocast(fairseq_task: Any) -> None:
    import torch

    amp = SimpleNamespace(autocast=partial(torch.autocast, "cuda"))
    fairseq_task.torch = Overlaid(torch, cuda=Overlaid(torch.cuda, amp=amp))
