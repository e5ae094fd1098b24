"""Checks the numbers that callers pass."""

from numbers import Integral

from fairseq_ext.errors import InputError


def whole_number(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def row_limit(max_size: int | None) -> int | None:
    """GNMT takes 0 for no limit."""
    return None if max_size is None else whole_number("max_size", max_size, 0) or None
