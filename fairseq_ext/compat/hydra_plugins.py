"""Hydra's plugin scan calls `find_module`, which Python 3.12 removed."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from .registry import after_import


@after_import("hydra.core.plugins")
def scan_with_import_module(plugins: Any) -> None:
    loader = SimpleNamespace(load_module=importlib.import_module)
    finder = SimpleNamespace(find_module=lambda name: loader)

    def walk_packages(**where: Any) -> Iterator[tuple[Any, str, bool]]:
        for found in pkgutil.walk_packages(**where):
            yield finder, found.name, found.ispkg

    plugins.pkgutil = SimpleNamespace(walk_packages=walk_packages)
