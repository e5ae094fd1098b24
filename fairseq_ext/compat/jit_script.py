"""fairseq decorates five helpers with `torch.jit.script`, which torch 2.16 removed."""

from collections.abc import Iterator

from .registry import around_import, supplied


@around_import("fairseq.models.model_utils")
def leave_helpers_unscripted(model_utils: object) -> Iterator[None]:
    import torch

    with supplied(torch.jit, "script", lambda function: function):
        yield
