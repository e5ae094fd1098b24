"""Ends a fairseq command on bad input with the message alone, since a traceback would bury it."""

import sys
from types import TracebackType

from fairseq_ext.errors import InputError, message_of


def report_input_errors_plainly() -> None:
    report_others = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        # fairseq's trainer raises an error of its own over one from loading a checkpoint.
        for cause in (error, error.__context__ if kind is Exception else None):
            if isinstance(cause, InputError):
                print(message_of(cause), file=sys.stderr)
                return
        report_others(kind, error, trace)

    sys.excepthook = report
