"""omegaconf 2.0 copies a whole config to move one value, which slows the start of each command."""

import copy
from types import SimpleNamespace
from typing import Any

from .registry import after_import


@after_import("omegaconf.basecontainer")
def leave_parents_uncopied(basecontainer: Any) -> None:
    """The module copies only nodes that get a new parent at once."""
    from omegaconf.version import __version__

    def deepcopy(node: Any) -> Any:
        parent = node._get_parent()
        return copy.deepcopy(node, {id(parent): parent})

    if __version__.startswith("2.0."):
        basecontainer.copy = SimpleNamespace(deepcopy=deepcopy)
