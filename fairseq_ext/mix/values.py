"""Lists and mappings as users write them in options and files. Nothing is evaluated."""

import ast
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.text_files import read_text

LONGEST_LITERAL = 2**22


def list_entries(value: Any, option: str, from_file: bool = False) -> list[tuple[str, str]]:
    """Each entry of a list, with where it stands. Commas, spaces and line ends all separate."""
    if not isinstance(value, str):
        entries = [(str(entry).strip(), option) for entry in value]
    elif from_file:
        entries = [
            (entry, f"{value}, line {number}")
            for number, line in enumerate(read_text(value).split("\n"), start=1)
            for entry in _split(line)
        ]
    else:
        entries = [(entry, option) for entry in _split(value)]
    if not entries:
        raise InputError(f"{value if from_file else option}: the list is empty")
    counts = Counter(entry for entry, _ in entries)
    raise_all(
        (f"{where}: {entry}" for entry, where in entries if counts[entry] > 1),
        f"{option} lists these more than once",
    )
    return entries


def _split(text: str) -> Iterator[str]:
    return filter(None, re.split(r"[,\s]+", text))


def names_file(value: Any) -> bool:
    # Unlike Path.is_file, this does not fail on a list that is too long to be a file's name.
    return isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113


def parse_mapping(value: Any, where: str) -> dict[Any, Any]:
    """A mapping, or its spelling in JSON or as a Python literal."""
    if isinstance(value, str):
        value = parse_literal(value, where)
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected a mapping such as {{'key': value}}, got {value!r}")
    return value


def parse_literal(text: str, where: str) -> Any:
    if len(text) > LONGEST_LITERAL:
        raise InputError(f"{where}: longer than the limit of {LONGEST_LITERAL:,} characters")
    try:
        tree = ast.parse(text.lstrip(" \t"), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        raise InputError(f"{where}, line {line}: expected a JSON or Python mapping") from None
    return _literal(tree.body, where)


def _literal(node: ast.expr, where: str) -> Any:
    if isinstance(node, ast.Dict):
        mapping = {}
        for key_node, value_node in zip(node.keys, node.values):
            if not isinstance(key_node, ast.Constant):
                raise InputError(f"{where}, line {value_node.lineno}: put the key in quotes")
            if key_node.value in mapping:
                raise InputError(
                    f"{where}, line {key_node.lineno}: {key_node.value!r} is listed twice"
                )
            mapping[key_node.value] = _literal(value_node, where)
        return mapping
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item, where) for item in node.elts]
    if isinstance(node, ast.Name) and node.id == "null":
        return None
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise InputError(
            f"{where}, line {node.lineno}: {ast.unparse(node)} is not a number or a quoted text"
        ) from None


def parse_number(value: Any, where: str, zero_allowed: bool) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not (math.isfinite(number) and (number > 0 or (zero_allowed and number == 0))):
        bound = "of 0 or more" if zero_allowed else "above 0"
        raise InputError(f"{where}: expected a number {bound}, got {value!r}")
    return number
