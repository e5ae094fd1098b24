"""Rows of integers with different lengths."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fairseq_ext.corpora.array_set import ArraySet
from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array, piece_of, ranges, starts_of


class Spans(NamedTuple):
    """Row `i` is `values[starts[i] : starts[i] + lengths[i]]`. Nothing else in it may be read."""

    values: Array
    starts: Array
    lengths: Array

    def touch(self) -> None:
        """Load the rows into the CPU's cache. These misses overlap; a row-wise copy's cannot."""
        filled = self.lengths > 0
        starts, lengths = self.starts[filled], self.lengths[filled]
        for offsets in (0, lengths // 2, lengths - 1):
            self.values.take(starts + offsets, mode="clip")


@dataclass(frozen=True, eq=False)
class Ragged:
    name: str  # as errors give it
    values: Array
    starts: Array
    lengths: Array
    start_unit: int = 1  # what a start goes up by for each value
    bias: int = 0  # what was added to each stored value
    version: tuple[int, ...] | None = None  # of the files, if it has any
    unit: str = "line"  # what a row is
    cut_from: "Ragged | None" = None  # the lines, if a row is something else
    stored_as: str | None = None  # where its files are, if not at its name
    # If it has several, `lengths` holds each row's longest, and only they may be read.
    tokenizations: tuple["Ragged", ...] = ()

    @property
    def location(self) -> str:
        return os.path.abspath(self.stored_as or self.name)  # noqa: PTH100

    def in_epoch(self, number: int) -> "Ragged":
        """The rows as they are read in this epoch, counted from 0."""
        return self.tokenizations[number % len(self.tokenizations)] if self.tokenizations else self

    def place(self, row: int) -> str:
        if self.cut_from is None:
            return f"{self.name}, line {row + 1}"
        ends = self.starts[row] + np.array([0, self.lengths[row] - 1])
        first, last = piece_of(self.cut_from.starts, ends * self.cut_from.start_unit) + 1
        return f"{self.name}, lines {first} to {last}"

    def first(self, rows: int) -> "Ragged":
        if rows == len(self):
            return self
        return replace(
            self,
            starts=self.starts[:rows],
            lengths=self.lengths[:rows],
            tokenizations=tuple(each.first(rows) for each in self.tokenizations),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> Array:
        start = self.starts[row] // self.start_unit
        return self.values[start : start + self.lengths[row]].astype(np.int64) - self.bias


def spans_of(rows: Sequence[Array]) -> Spans:
    lengths = np.array([len(row) for row in rows], dtype=np.int64)
    return Spans(np.concatenate([np.zeros(0, dtype=np.int64), *rows]), starts_of(lengths), lengths)


def ragged_from_rows(name: str, rows: Sequence[Array]) -> Ragged:
    return Ragged(name, *spans_of(rows))


class RaggedSet:
    """Several ragged arrays, whose rows are found in bulk."""

    def __init__(self, parts: Sequence[Ragged]) -> None:
        self.parts = parts
        self._values = ArraySet([part.values for part in parts])
        self._starts = ArraySet([part.starts for part in parts])
        self._lengths = ArraySet([part.lengths for part in parts])
        self._start_units = np.array([part.start_unit for part in parts])
        self._biases = np.array([part.bias for part in parts])
        self._joined = None if self._biases.any() else self._values.as_one()

    def lengths(self, parts: Array, rows: Array) -> Array:
        return self._lengths.take(parts, rows)

    def preceding(self, parts: Array, rows: Array, at_start: int) -> Array:
        """The value before each row in its array. `spans` must have checked these rows."""
        starts = self._starts.take(parts, rows) // self._start_units[parts]
        values = self._values.take(parts, np.maximum(starts - 1, 0)) - self._biases[parts]
        return np.where(starts > 0, values, at_start)

    def spans(self, parts: Array, rows: Array, lengths: Array | None = None) -> Spans:
        if lengths is None:
            lengths = self.lengths(parts, rows)
        starts = self._starts.take(parts, rows) // self._start_units[parts]
        outside = (starts < 0) | (lengths < 0) | (starts > self._values.sizes[parts] - lengths)
        if outside.any():
            first = outside.argmax()
            raise InputError(
                f"{self.parts[parts[first]].name}.idx, line {rows[first] + 1}: the row lies "
                "outside the .bin file; the index is damaged, so binarize the corpus again"
            )
        if self._joined is not None:
            values, part_starts = self._joined
            self._values.prepare(parts, starts, lengths)
            return Spans(values, starts + part_starts[parts], lengths)
        part_of_value = np.repeat(parts, lengths)
        values = self._values.take(part_of_value, ranges(starts, lengths))
        return Spans(values - self._biases[part_of_value], starts_of(lengths), lengths)
