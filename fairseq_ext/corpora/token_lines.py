"""Text files with a list of tokens on each line, parsed in bulk into ragged arrays."""

import os
import re
from collections.abc import Callable

import numpy as np

from fairseq_ext.corpora.cache import cached_arrays
from fairseq_ext.corpora.mapping import version_of
from fairseq_ext.corpora.ragged import Ragged
from fairseq_ext.corpora.text_lines import read_chunks
from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array, starts_of
from fairseq_ext.sampling.hashing import GOLDEN

FORMAT = 1
SMALLEST_CACHED_FILE = 2**18
CHUNK = 2**17
LONGEST_LINE = 2**24
TABLE_BITS = 18
# White space for `str.split` that is no ASCII space or control character.
WIDE_SPACE = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
# A token of up to 7 bytes is its own key. Longer ones get 0.
KEY_MASKS = np.array([*(2 ** (8 * size) - 1 for size in range(8)), 0], dtype=np.uint64)


def read_token_lines(path: str, meaning: str, number_of: Callable[[str], int]) -> Ragged:
    """`number_of` raises ValueError for a bad token. `meaning` identifies it to the cache."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if status.st_size < SMALLEST_CACHED_FILE:
            return Ragged(path, *_parse(path, number_of))
        subject = {"files": [os.path.abspath(path)], "meaning": meaning}  # noqa: PTH100
        values, starts, lengths = cached_arrays(
            "lines", subject, [FORMAT, version_of(status)], lambda: _parse(path, number_of)
        )
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return Ragged(path, values, starts, lengths)


def _parse(path: str, number_of: Callable[[str], int]) -> tuple[Array, Array, Array]:
    numbers = _Numbers(number_of)
    values: list[Array] = [np.zeros(0, np.int16)]
    counts: list[Array] = [np.zeros(0, np.int32)]
    for lines in read_chunks(path, CHUNK, LONGEST_LINE):
        if not lines.data.isascii():
            lines = lines._replace(data=WIDE_SPACE.sub(" ", lines.text()).encode())
        chunk = b" " + lines.data + b" " * 8
        text = np.frombuffer(chunk, dtype=np.uint8)
        inside = text > ord(" ")
        starts, stops = (np.flatnonzero(inside[1:] != inside[:-1]) + 1).reshape(-1, 2).T
        try:
            found = numbers.of(chunk, starts, stops)
        except _BadToken as error:
            raise lines.fault(error.args[0] - 1, error.__cause__) from None
        small = found.astype(np.int16)
        values.append(small if np.array_equal(small, found) else found)
        ends = np.searchsorted(starts, np.flatnonzero(text == ord("\n")))
        counts.append(np.diff(ends, prepend=0).astype(np.int32))
    lengths = np.concatenate(counts)
    return np.concatenate(values), starts_of(lengths), lengths


class _BadToken(Exception):
    """Its argument is where the token starts."""


class _Numbers:
    """Asks for each distinct short token once, and then finds it in a hash table."""

    def __init__(self, number_of: Callable[[str], int]) -> None:
        self._number_of = number_of
        self._keys = np.full(2**TABLE_BITS, 2**63, dtype=np.uint64)
        self._numbers = np.zeros(2**TABLE_BITS, dtype=np.int32)

    def of(self, chunk: bytes, starts: Array, stops: Array) -> Array:
        words: Array = np.ndarray(len(chunk) - 7, "<u8", chunk, strides=(1,))
        keys = words[starts] & KEY_MASKS.take(stops - starts, mode="clip")
        slots = ((keys * GOLDEN) >> np.uint64(64 - TABLE_BITS)).view(np.int64)
        numbers = self._numbers.take(slots)
        missed = np.flatnonzero(self._keys.take(slots) != keys)
        if len(missed):
            # Each long token counts as distinct.
            labels = np.where(
                keys[missed], keys[missed], missed.astype(np.uint64) + np.uint64(2**62)
            )
            _, firsts, which = np.unique(labels, return_index=True, return_inverse=True)
            for token in np.sort(missed[firsts]).tolist():
                try:
                    numbers[token] = self._number_of(chunk[starts[token] : stops[token]].decode())
                except ValueError as error:
                    raise _BadToken(starts[token]) from error
            numbers[missed] = numbers[missed[firsts]][which]
            short = missed[keys[missed] > 0]
            self._keys[slots[short]], self._numbers[slots[short]] = keys[short], numbers[short]
        return numbers
