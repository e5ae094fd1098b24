"""Gives a child's item its `full_id` in a mix, and takes that off again, without changing it."""

import copy
from collections.abc import Mapping, MutableMapping
from typing import Any

# The `full_id` that each mix further in gave an item, outermost first.
INNER_IDS = "inner_full_ids"


class _Wrapped(dict[str, Any]):
    """Carries `full_id` for an item that is no mapping, such as a tensor."""


def with_full_id(item: Any, index: int) -> MutableMapping[str, Any]:
    if type(item) is dict and "full_id" not in item:  # the usual case, made fast
        return {**item, "full_id": index}
    item = copy.copy(item) if isinstance(item, MutableMapping) else _Wrapped(item=item)
    if "full_id" in item:
        item[INNER_IDS] = [item["full_id"], *item.get(INNER_IDS, ())]
    item["full_id"] = index
    return item


def as_child_gave(item: Any) -> Any:
    if not (isinstance(item, Mapping) and INNER_IDS in item):
        return unwrapped(item)
    restored: Any = copy.copy(item)
    restored["full_id"], *deeper = restored.pop(INNER_IDS)
    if deeper:
        restored[INNER_IDS] = deeper
    return restored


def unwrapped(item: Any) -> Any:
    return item["item"] if isinstance(item, _Wrapped) else item
