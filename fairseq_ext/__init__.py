"""The data layer for multilingual and multi-corpus training in fairseq.

`--user-dir fairseq_ext` makes fairseq import `fairseq_ext.tasks`, which registers the tasks.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairseq_ext.translating.translator import Translator

__all__ = ["Translator"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `fairseq-ext --help` answers at once."""
    if name != "Translator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fairseq_ext.translating.translator import Translator

    return Translator
