"""An utterance whose features stay in their file until someone reads them."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from fairseq_ext.sampling.arrays import Array

FEATURES = "features"


class FeatureItem(MutableMapping[str, Any]):
    """Reading `item["features"]` makes a private float32 copy, which the item then keeps."""

    def __init__(self, values: dict[str, Any]) -> None:
        """The features in `values` are a read-only array of the file's."""
        self._values = values

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        if key == FEATURES and isinstance(value, np.ndarray) and not value.flags.writeable:
            value = self._values[key] = torch.from_numpy(value.astype(np.float32))
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def copy(self) -> "FeatureItem":
        return FeatureItem(dict(self._values))

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def frames_of(item: Mapping[str, Any]) -> Array:
    """The item's copy if it has one, and otherwise the file's own memory."""
    value = (item._values if isinstance(item, FeatureItem) else item)[FEATURES]
    return value.detach().float().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
