"""Where the tokens of one side of a dataset come from. Lines are counted from 0."""

import codecs
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_ext.corpora.ragged import Ragged, RaggedSet, Spans, spans_of
from fairseq_ext.corpora.text_cache import CachedText, TextCounts, cached_text
from fairseq_ext.corpora.text_lines import COMPRESSIONS, Chunk, read_chunks
from fairseq_ext.data.gnmt.tokenizer import FIRST_ORDINARY, Tokenizer, bulk_encoder, segmented
from fairseq_ext.errors import InputError
from fairseq_ext.mix.spec import TextFile
from fairseq_ext.sampling.arrays import Array, starts_of
from fairseq_ext.sampling.hashing import key_of, subkeys


class Side:
    # How many tokens to read at once. Few where a tokenizer makes the first batch wait.
    window_tokens = 2**16

    def spans(self, lines: Array) -> Spans:
        raise NotImplementedError

    def row(self, line: int) -> Array:
        return self.spans(np.array([line])).values.astype(np.int64)


class StoredSide(Side):
    """Tokens in the cache, or in memory."""

    def __init__(self, rows: Ragged) -> None:
        self._rows, self._set = rows, RaggedSet([rows])

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredSide, (self._rows,)  # so that a spawned worker maps the cache again

    def spans(self, lines: Array) -> Spans:
        spans = self._set.spans(np.zeros_like(lines), lines)
        spans.touch()
        return spans

    def row(self, line: int) -> Array:
        return self._rows[line]


class LazySide(Side):
    """Holds where each line starts, and tokenizes it whenever it is read."""

    window_tokens = 2**14

    def __init__(self, path: str, tokenizer: Tokenizer) -> None:
        if Path(path).suffix in COMPRESSIONS:
            raise InputError(
                f"{path}: LazyParallelDataset cannot seek in a compressed file; unpack it, or "
                "use ParallelDataset"
            )
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"{path}: not a regular file")
        self._path, self._tokenizer = Path(path).absolute(), tokenizer
        self._version: tuple[int, ...] | None = None
        (head,) = self._read([0], [len(codecs.BOM_UTF8)])
        offsets = [np.array([len(head) if head == codecs.BOM_UTF8 else 0])]
        for chunk in read_chunks(path):
            line_ends = np.flatnonzero(np.frombuffer(chunk.data, np.uint8) == ord("\n"))
            offsets.append(offsets[-1][-1] + line_ends + 1)
        self._offsets = np.concatenate(offsets)

    def spans(self, lines: Array) -> Spans:
        pieces = self._read(self._offsets[lines].tolist(), self._offsets[lines + 1].tolist())
        data = b"".join(piece.removesuffix(b"\n") + b"\n" for piece in pieces)
        values, lengths = segmented(Chunk(str(self._path), data, 1, 0).lines(), self._tokenizer)
        return Spans(values, starts_of(lengths), lengths)

    def _read(self, starts: list[int], stops: list[int]) -> list[bytes]:
        try:
            with self._path.open("rb", buffering=0) as file:
                descriptor = file.fileno()
                pieces = [os.pread(descriptor, stop - at, at) for at, stop in zip(starts, stops)]
                status = os.fstat(descriptor)
        except OSError as error:
            raise InputError(f"{self._path}: {error.strerror}") from None
        version = status.st_size, status.st_mtime_ns  # a mere chmod must not end a training run
        self._version = self._version or version
        if version != self._version:
            raise InputError(f"{self._path}: changed since the dataset was made; make it again")
        return pieces


class RawSide(Side):
    """Strings that go through `tokenize` whenever they are read."""

    window_tokens = 2**10

    def __init__(self, texts: Sequence[str], tokenizer: Tokenizer) -> None:
        self._texts, self._tokenizer = texts, tokenizer

    def spans(self, lines: Array) -> Spans:
        rows = [self._tokenizer.tokenize(self._texts[line]) for line in lines.tolist()]
        return spans_of([np.asarray(row) for row in rows])


class SyntheticSide(Side):
    """Ordinary tokens, hashed from their line and their place in it."""

    def __init__(self, vocab_size: int, length: int) -> None:
        self._choices, self._length = np.uint64(vocab_size - FIRST_ORDINARY), length

    def spans(self, lines: Array) -> Spans:
        places = np.broadcast_to(np.arange(self._length), (len(lines), self._length))
        hashes = subkeys(subkeys(key_of("synthetic"), lines)[:, None], places)
        values = (hashes % self._choices).astype(np.int64).ravel() + FIRST_ORDINARY
        lengths = np.full(len(lines), self._length)
        return Spans(values, starts_of(lengths), lengths)


def tokenized_text(
    path: str, tokenizer: Tokenizer, limit: int | None, keep_tokens: bool
) -> CachedText:
    """A row for every line, so that sides compare whole. Those after `limit` may be left empty."""
    if encoder := bulk_encoder(tokenizer):
        return cached_text(TextFile(path), encoder)
    # Nothing tells whether a foreign tokenizer is still the same, so it cannot use the cache.
    values: list[Array] = [np.zeros(0, np.uint8)]
    lengths: list[Array] = [np.zeros(0, np.int32)]
    counts = TextCounts()
    for chunk in read_chunks(path):
        lines, before = chunk.lines(), chunk.first_line - 1
        rows = segmented(lines if limit is None else lines[: max(limit - before, 0)], tokenizer)
        lengths.append(np.pad(rows.lengths, (0, len(lines) - len(rows.lengths))))
        if keep_tokens:
            values.append(rows.values.astype(np.min_scalar_type(rows.values.max(initial=0))))
        if filled := chunk.text().rstrip():
            counts.filled_lines = chunk.first_line + filled.count("\n")
    all_lengths = np.concatenate(lengths)
    all_rows = Ragged(path, np.concatenate(values), starts_of(all_lengths), all_lengths)
    return CachedText(TextFile(path), all_rows, counts)
