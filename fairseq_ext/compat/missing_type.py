"""fairseq imports `dataclasses._MISSING_TYPE`, which Python 3.15 removed."""

import dataclasses
from collections.abc import Iterator

from .registry import around_import, supplied


@around_import("fairseq.dataclass.configs", "fairseq.dataclass.utils")
def supply_the_type(module: object) -> Iterator[None]:
    with supplied(dataclasses, "_MISSING_TYPE", type(dataclasses.MISSING)):
        yield
