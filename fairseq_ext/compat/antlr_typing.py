"""antlr4 4.8, which parses Hydra's overrides, imports `typing.io`. Python 3.13 removed it."""

import sys
import typing
from collections.abc import Iterator

from .registry import around_import


@around_import("antlr4")
def supply_typing_io(antlr4: object) -> Iterator[None]:
    sys.modules.setdefault("typing.io", typing)
    yield
