"""Plain tables for logs and terminals."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from fairseq_ext.errors import printable


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The first columns are text, and the others are figures."""
    cells = [list(map(printable, row)) for row in rows]
    alignment = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(cells, headers, disable_numparse=True, colalign=alignment if cells else None)
