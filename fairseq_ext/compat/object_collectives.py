"""fairseq sends objects between ranks through `torch.load` and CUDA-only buffers.

The first breaks every resume on several ranks; the second, logs that cannot be summed on CPU.
"""

from typing import Any

from .registry import after_import


@after_import("fairseq.distributed.utils")
def use_torch_collectives(distributed: Any) -> None:
    import torch

    gather_through_cuda = distributed.all_gather_list

    def broadcast_object(obj: Any, src_rank: int, group: Any, dist_device: Any) -> Any:
        box = [obj]
        torch.distributed.broadcast_object_list(box, src_rank, group, dist_device)
        return box[0]

    def all_gather_list(data: Any, group: Any = None, max_size: int = 16384) -> list[Any]:
        gathered = [None] * torch.distributed.get_world_size(group)
        torch.distributed.all_gather_object(gathered, data, group)
        return gathered

    distributed._broadcast_object_slow = broadcast_object
    distributed.all_gather_list = (
        gather_through_cuda if torch.cuda.device_count() else all_gather_list
    )
