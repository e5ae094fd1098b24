"""Token blocks and length buckets use `np.compat`, `np.int` and an option that numpy removed."""

from types import SimpleNamespace
from typing import Any

from .registry import Overlaid, after_import


@after_import(
    "fairseq.data.data_utils",
    "fairseq.data.language_pair_dataset",
    "fairseq.data.token_block_dataset",
)
def supply_removed_names(module: Any) -> None:
    import numpy as np

    def percentile(values: Any, points: Any, interpolation: Any) -> Any:
        return np.percentile(values, points, method=interpolation)

    module.np = Overlaid(np, int=int, compat=SimpleNamespace(long=int), percentile=percentile)
