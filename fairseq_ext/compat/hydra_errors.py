"""Hydra's error report calls `print_exception(etype=)`, which Python 3.10 removed."""

import sys
from typing import Any

from .registry import after_import


@after_import("hydra._internal.utils")
def report_like_any_program(utils: Any) -> None:
    def print_exception(etype: Any, value: BaseException, tb: Any) -> None:
        sys.excepthook(type(value), value, value.__traceback__)

    utils.print_exception = print_exception
