"""What the GNMT datasets share: a choice of input lines, in some order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from fairseq_ext.data.gnmt.sides import Side
from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array

_NO_FILL: Any = object()


class LineDataset(Dataset[Any]):
    """Row `i` is input line `line_numbers[i]`, counted from 0, through any filter and sort."""

    longest_first = True

    def __init__(self, sides: Sequence[Side], lengths: Sequence[Array]) -> None:
        """Each side has a length for each input line."""
        self.sides, self.parallel, self.sorted = sides, len(sides) > 1, False
        self._lengths = [each.astype(np.int64) for each in lengths]
        self._input_lines = len(lengths[0])
        self.line_numbers: Array = np.arange(self._input_lines)
        self._publish_lengths()

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __getitem__(self, index: int) -> Any:
        line = int(self.line_numbers[index])
        rows = tuple(torch.from_numpy(side.row(line)) for side in self.sides)
        return rows if self.parallel else rows[0]

    @property
    def indices(self) -> list[int]:
        """GNMT's name for the line numbers."""
        return self.line_numbers.tolist()

    def sort_by_length(self) -> None:
        lengths = np.asarray(self.lengths)
        self._keep(np.argsort(-lengths if self.longest_first else lengths, kind="stable"))
        self.sorted = True

    def unsort(self, array: Any, fill: Any = _NO_FILL) -> list[Any]:
        """A result for each row, put in the order of the input. Any more are padding, and dropped.

        With `fill`, the lines that a filter dropped get that value, so item `i` is line `i`'s.
        """
        if len(array) < len(self):
            raise InputError(
                f"unsort got {len(array):,} results for {len(self):,} rows; give one for each "
                "row, from all ranks"
            )
        rows: Array = np.full(self._input_lines, -1)
        rows[self.line_numbers] = np.arange(len(self))
        if fill is _NO_FILL:
            rows = rows[rows >= 0]
        return [array[row] if row >= 0 else fill for row in rows.tolist()]

    def _keep(self, rows: Array) -> None:
        self.line_numbers = self.line_numbers[rows]
        self._lengths = [each[rows] for each in self._lengths]
        self._publish_lengths()

    def _publish_lengths(self) -> None:
        first, *others = map(torch.from_numpy, self._lengths)
        self.lengths: Any = sum(others, first)
        if self.parallel:
            self.src_lengths, self.tgt_lengths = first, others[0]
