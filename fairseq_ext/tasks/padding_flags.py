"""`--left-pad-source` and `--left-pad-target`."""

from argparse import ArgumentTypeError
from typing import Any


def add_padding_flags(parser: Any) -> None:
    """The stock flags take a value. fairseq skips the dataclass's own once these exist."""
    for side, default in (("source", True), ("target", False)):
        parser.add_argument(
            f"--left-pad-{side}",
            type=_parse_boolean,
            nargs="?",
            const=True,
            default=default,
            metavar="BOOL",
            help=f"pad the {side} on the left",
        )


def _parse_boolean(text: str) -> bool:
    words = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
    if text.lower() not in words:
        raise ArgumentTypeError(f"expected True or False, got {text!r}")
    return words[text.lower()]
