"""What datasets of tokens in files share: shards, parts, lengths and their indexes."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairseq_ext.corpora.discovery import PairFiles
from fairseq_ext.corpora.index_cache import length_index
from fairseq_ext.corpora.parallel import Pair, PairOpener
from fairseq_ext.corpora.ragged import Ragged, RaggedSet, Spans, ragged_from_rows
from fairseq_ext.data.base import Batch, PlannedDataset, one_batch
from fairseq_ext.data.framing import Framings, TokenFormat
from fairseq_ext.data.padding import Padding
from fairseq_ext.errors import InputError
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.ledger import Mixture
from fairseq_ext.mix.token_settings import Framing
from fairseq_ext.sampling.arrays import Array, piece_of, starts_of
from fairseq_ext.sampling.length_classes import LONGEST, Limits
from fairseq_ext.sampling.length_index import LengthIndex


@dataclass(frozen=True)
class StoredCorpus:
    name: str
    direction: Direction
    framing: Framing
    shards: Sequence[Sequence[PairFiles | Pair]]  # each is its parts


class StoredDataset(PlannedDataset):
    """One shard of each corpus. It pickles as paths."""

    def __init__(
        self,
        corpora: Sequence[StoredCorpus],
        token_format: TokenFormat,
        opener: PairOpener,
        mixture: Mixture | None = None,
        round_number: int = 0,
    ) -> None:
        self.corpora, self.format, self._opener = corpora, token_format, opener
        self._round_number = round_number
        self._corpus_parts = [
            [opener.open(files) for files in corpus.shards[round_number % len(corpus.shards)]]
            for corpus in corpora
        ]
        rows = [sum(map(len, parts)) for parts in self._corpus_parts]
        super().__init__([corpus.name for corpus in corpora], rows, mixture)
        self.framings = Framings([corpus.framing for corpus in corpora])

        self._parts = parts = [part for parts in self._corpus_parts for part in parts]
        self._part_offsets = starts_of(np.array([len(part) for part in parts]))
        self._part_corpus = np.repeat(np.arange(len(rows)), list(map(len, self._corpus_parts)))
        self._is_text = np.array([part.text is not None for part in parts])
        self._files = [RaggedSet(side) for side in zip(*(part.sides for part in parts))]
        self.sides = len(self._files)
        self._epoch = 1
        sampled = any(part.source.tokenizations for part in parts)
        self._files_of_epoch = (0, self._files) if sampled else None

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (
            self.corpora,
            self.format,
            self._opener,
            self.mixture,
            self._round_number,
        )

    def at_round(self, round_number: int) -> "StoredDataset":
        moved = round_number - self._round_number
        if not any(moved % len(corpus.shards) for corpus in self.corpora):
            return self
        return type(self)(self.corpora, self.format, self._opener, self.mixture, round_number)

    def directions(self) -> list[Direction]:
        return [corpus.direction for corpus in self.corpora]

    def parts_of(self, corpus: int) -> Sequence[Pair]:
        return self._corpus_parts[corpus]

    def lengths(self, ids: Array) -> list[Array]:
        return self._lengths_in(self._files, ids)

    def lengths_in_epoch(self, ids: Array, epoch: int) -> list[Array]:
        return self._lengths_in(self._readable(epoch), ids)

    def _lengths_in(self, sides: list[RaggedSet], ids: Array) -> list[Array]:
        parts, rows = self._locate(ids)
        return [
            self._framed(side, files.lengths(parts, rows), self._part_corpus[parts])
            for side, files in enumerate(sides)
        ]

    def length_index(self, corpus: int, limits: Limits) -> LengthIndex:
        parts = self._corpus_parts[corpus]
        if not parts:
            return super().length_index(corpus, limits)
        sides = list(zip(*(part.sides for part in parts)))[: self.sides]

        drops_empty = any(part.text and part.text.drops_empty for part in parts)

        def read_lengths(start: int, stop: int) -> list[Array]:
            stored = [_stored_lengths(files, start, stop) for files in sides]
            framed = [self._framed(side, lengths, corpus) for side, lengths in enumerate(stored)]
            if drops_empty:  # filtered like a row that is too long, so that ids stay line numbers
                first = self.offsets[corpus]
                empty = np.flatnonzero(np.minimum(*stored) == 1)
                framed[0][empty[self._is_text[self._locate(empty + start + first)[0]]]] = (
                    LONGEST + 1
                )
            return framed

        added = [int(prefixes.counts[corpus]) for prefixes in self.framings.prefixes]
        return length_index(
            [file for files in sides for file in files],
            [added, self.format.truncate_source_to, sides[0][0].unit, drops_empty],
            sum(map(len, sides[0])),
            read_lengths,
            limits,
        )

    def describe(self, row_id: int, side: int = 0) -> str:
        part, row = self._locate_one(row_id)
        return self._parts[part].sides[side].place(row)

    def filler(self, corpus: int, width: int | None = None) -> Batch:
        end = ragged_from_rows("filler", [np.array([self.format.eos])])
        like = self.corpora[corpus]
        only = StoredCorpus(
            like.name, like.direction, like.framing, [[Pair(end, end if self.sides == 2 else None)]]
        )
        batch = type(self)([only], self.format, self._opener).read(one_batch([0], width))[0]
        batch["id"].fill_(-1)
        batch["corpus_id"].fill_(corpus)
        return batch

    def blank(self, corpus: int, width: int) -> Batch:
        batch = self.filler(corpus, width)
        batch["target"].fill_(self.format.pad)
        return batch

    def _readable(self, epoch: int | None) -> list[RaggedSet]:
        """Each side's files, in the tokenization of this epoch."""
        known, epoch = self._files_of_epoch, epoch or self._epoch
        if known is None:
            return self._files
        if known[0] != epoch:
            files = [
                RaggedSet([self._side(part, side, epoch) for part in range(len(self._parts))])
                for side in range(self.sides)
            ]
            known = self._files_of_epoch = epoch, files
        return known[1]

    def _side(self, part: int, side: int, epoch: int) -> Ragged:
        # Each shard has its turn only once in several epochs, and must not skip tokenizations.
        shards = len(self.corpora[int(self._part_corpus[part])].shards)
        return self._parts[part].sides[side].in_epoch((epoch - 1) // shards)

    def _gather(
        self, padding: Padding, spans: Spans, reserved: Array, ids: Array, side: int
    ) -> Array:
        """The padded cells as int64, once every id is known to be in the dictionary."""
        spans.touch()
        cells = padding.gather(spans.values, spans.starts, reserved)
        if cells.view(f"u{cells.itemsize}").max(initial=0) >= self.format.vocabulary_sizes[side]:
            for row_id in ids:
                self._stored_row(row_id, side)
        return cells.astype(np.int64, copy=False)

    def _stored_row(self, row_id: int, side: int) -> Array:
        part, row = self._locate_one(row_id)
        tokens, size = self._side(part, side, self._epoch)[row], self.format.vocabulary_sizes[side]
        if tokens.view(np.uint64).max() >= size:
            raise InputError(
                f"{self.describe(row_id, side)}: token id {tokens.view(np.uint64).max()} is past "
                f"the dictionary's {size:,} entries; it was binarized with another dictionary"
            )
        return tokens

    def _locate(self, ids: Array) -> tuple[Array, Array]:
        parts = piece_of(self._part_offsets, ids)
        return parts, ids - self._part_offsets[parts]

    def _locate_one(self, row_id: int) -> tuple[int, int]:
        if not 0 <= row_id < len(self):
            raise IndexError(f"row {row_id} is outside this dataset's {len(self):,} rows")
        part = bisect_right(self._part_offsets.data, row_id) - 1
        return part, int(row_id - self._part_offsets[part])

    def _framed(self, side: int, stored: Array, corpus: Array | int) -> Array:
        """Lengths with the added tokens, which truncation leaves room for."""
        lengths = stored + self.framings.prefixes[side].counts[corpus]
        if side == 0 and self.format.truncate_source_to is not None:
            np.minimum(lengths, self.format.truncate_source_to, out=lengths)
        return lengths


def _stored_lengths(files: Sequence[Ragged], start: int, stop: int) -> Array:
    """A range of the lengths of several files, laid end to end."""
    pieces = []
    for file in files:
        piece = file.lengths[max(start, 0) : max(stop, 0)].astype(np.int64)
        if piece.min(initial=1) < 1:
            line = max(start, 0) + piece.argmin() + 1
            raise InputError(
                f"{file.name}.idx, line {line}: a row without even </s>; it is damaged"
            )
        pieces.append(piece)
        start, stop = start - len(file), stop - len(file)
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
