"""The error that users can mend themselves, and how it is shown."""

import re
from collections.abc import Iterable


class InputError(ValueError):
    """An option or a file is wrong. The message names it and gives the cause."""


def flag(name: str) -> str:
    """An option as users type it."""
    return "--" + name.replace("_", "-")


def printable(text: str) -> str:
    """Users' text, with what a terminal would obey spelled out."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text
    )


def message_of(error: BaseException) -> str:
    return "\n".join(map(printable, f"fairseq-ext: error: {error}".expandtabs(2).split("\n")))


def raise_all(faults: Iterable[str], heading: str) -> None:
    """Report all faults together, so that one more run is enough."""
    lines = list(dict.fromkeys(faults))
    if lines:
        raise InputError("\n  ".join([f"{heading}:", *lines]))
