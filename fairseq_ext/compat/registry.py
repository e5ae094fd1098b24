"""Runs each fix around or after the import of the modules that it names."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

FIXES: dict[str, list[Callable[[Any], AbstractContextManager[None]]]] = defaultdict(list)


def around_import(*names: str) -> Callable[[Callable[[Any], Iterator[None]]], None]:
    """Register a generator that takes the module. The module's code runs at its `yield`."""

    def register(fix: Callable[[Any], Iterator[None]]) -> None:
        for name in names:
            FIXES[name].append(contextmanager(fix))

    return register


def after_import(*names: str) -> Callable[[Callable[[Any], None]], None]:
    """Register a function that takes the loaded module."""

    def register(fix: Callable[[Any], None]) -> None:
        def around(module: Any) -> Iterator[None]:
            yield
            fix(module)

        around.__module__ = fix.__module__
        around_import(*names)(around)

    return register


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def supplied(module: ModuleType, name: str, value: Any) -> Iterator[None]:
    """Lend the module a name that it has lost."""
    missing = not hasattr(module, name)
    if missing:
        setattr(module, name, value)
    try:
        yield
    finally:
        if missing:
            delattr(module, name)


class Overlaid:
    """Stands for a module in one importer alone, with some of its names changed."""

    def __init__(self, module: ModuleType, **changed: Any) -> None:
        vars(self).update(changed, _module=module)

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(object.__getattribute__(self, "_module"), name)
        return value


class _FixingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with ExitStack() as stack:
            for fix in FIXES[self.name]:
                stack.enter_context(fix(module))
            super().exec_module(module)


class _FixingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in FIXES else None
        if spec is None or spec.origin is None:
            return None
        spec.loader = _FixingLoader(name, spec.origin)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _FixingFinder())
