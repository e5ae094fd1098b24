"""Turn lines of text into rows of token ids, many lines at a time."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from fairseq_ext.corpora.cache import digest_of
from fairseq_ext.sampling.arrays import Array, piece_of, starts_of
from fairseq_ext.sampling.hashing import fractions, key_of, subkeys

# A piece whose id depends on the text that it stands for.
IRREGULAR = -1


class Rows(NamedTuple):
    values: Array  # of all rows, end to end
    lengths: Array


@dataclass(frozen=True, eq=False)
class Symbols:
    """A dictionary, and the ids that go around each row."""

    ids: Mapping[str, int]
    unknown: int
    end: int
    start: int | None = None

    @cached_property
    def digest(self) -> str:
        return digest_of([dict(self.ids), self.unknown, self.end, self.start])

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if max(self.ids.values()) < 65_500 else "<u4")  # as fairseq chooses

    def of(self, words: Iterable[str]) -> Iterable[int]:
        return map(self.ids.get, words, repeat(self.unknown))

    def of_words(self, rows: Sequence[Sequence[str]]) -> Rows:
        return _rows(rows, self.of(chain.from_iterable(rows)))

    def framed(self, rows: Rows) -> Rows:
        lengths = rows.lengths + (1 if self.start is None else 2)
        ends = lengths.cumsum()
        values = np.full(ends[-1] if len(ends) else 0, self.end, self.dtype)
        inside = np.ones(len(values), dtype=bool)
        inside[ends - 1] = False
        if self.start is not None:
            values[ends - lengths], inside[ends - lengths] = self.start, False
        values[inside] = rows.values
        return Rows(values, lengths)


class WordEncoder:
    """Splits on white space, after any other tokenizers. `steps_key` tells those apart."""

    tokenizations = 1

    def __init__(
        self, symbols: Symbols, steps: Sequence[Callable[[str], str]] = (), steps_key: object = None
    ) -> None:
        self.symbols, self._steps, self._steps_key = symbols, steps, steps_key

    @cached_property
    def key(self) -> str:
        """Equal for two encoders only if they give the same ids."""
        return digest_of([self.symbols.digest, self._steps_key, self._settings()])

    def encode(self, lines: list[str], first_line: int = 1) -> list[Rows]:
        """The rows of each tokenization."""
        for step in self._steps:
            lines = list(map(step, lines))
        return [self.symbols.framed(rows) for rows in self._ids(lines, first_line)]

    def unframed(self, line: str) -> list[int]:
        """One line's ids, without the array calls that only many lines repay."""
        for step in self._steps:
            line = step(line)
        return list(self.symbols.of(self._words(line)))

    def _words(self, line: str) -> list[str]:
        return line.split()

    def _ids(self, lines: list[str], first_line: int) -> list[Rows]:
        return [self.symbols.of_words(list(map(self._words, lines)))]

    def _settings(self) -> object:
        return "words"


@dataclass(frozen=True)
class SubwordSampling:
    """Kudo (2018): among the `nbest` likeliest splits, by their probability to the `alpha`."""

    tokenizations: int
    nbest: int
    alpha: float


class PieceEncoder(WordEncoder):
    """Gives the ids that `spm_encode` and `fairseq-preprocess` give, without spelling pieces."""

    def __init__(
        self,
        model: Any,
        symbols: Symbols,
        steps: Sequence[Callable[[str], str]] = (),
        steps_key: object = None,
        sampling: SubwordSampling | None = None,
    ) -> None:
        super().__init__(symbols, steps, steps_key)
        self._model, self._sampling = model, sampling
        self.tokenizations = sampling.tokenizations if sampling else 1

    @cached_property
    def _id_of_piece(self) -> Array:
        pieces = self._model.id_to_piece(list(range(len(self._model))))
        ids = self.symbols.of_words([pieces]).values
        # An unknown piece is spelled as its text, and fairseq splits one that has white space.
        ids[[piece.split() != [piece] for piece in pieces]] = IRREGULAR
        ids[self._model.unk_id()] = IRREGULAR
        return ids

    @cached_property
    def _scores(self) -> Array:
        return np.array(self._model.get_score(list(range(len(self._model)))))

    def _settings(self) -> object:
        model = hashlib.blake2b(self._model.serialized_model_proto()).hexdigest()
        return [model, self._sampling and vars(self._sampling)]

    def _ids(self, lines: list[str], first_line: int) -> list[Rows]:
        if self._sampling is not None:
            return self._sampled(self._sampling, lines, first_line)
        splits = self._model.encode(lines, num_threads=1)
        return [self._looked_up(splits, lambda row: self._words(lines[row]))]

    def _words(self, line: str) -> list[str]:
        return " ".join(self._model.encode(line, out_type=str)).split()

    def _sampled(self, sampling: SubwordSampling, lines: list[str], first_line: int) -> list[Rows]:
        # Neither the file's path nor the run's seed counts, so moved data resumes exactly.
        keys = np.array([zlib.crc32(line.encode()) for line in lines], dtype=np.uint64)
        keys = subkeys(subkeys(key_of("subwords"), keys), np.arange(len(lines)) + first_line)
        numbers = np.broadcast_to(
            np.arange(sampling.tokenizations), (len(lines), self.tokenizations)
        )
        ranks: list[list[int]] = []
        splits: list[list[list[int]]] = []
        for line, draws in zip(lines, fractions(subkeys(keys[:, None], numbers))):
            best = self._model.nbest_encode(line, nbest_size=sampling.nbest)
            ranks.append([0] * len(draws) if len(best) < 2 else self._draw(best, draws, sampling))
            splits.append([best[rank] if best else [] for rank in ranks[-1]])

        def tokenization(number: int) -> Rows:
            return self._looked_up(
                [each[number] for each in splits],
                lambda row: self._model.nbest_encode(
                    lines[row], nbest_size=sampling.nbest, out_type=str
                )[ranks[row][number]],
            )

        return list(map(tokenization, range(sampling.tokenizations)))

    def _draw(self, splits: list[list[int]], draws: Array, sampling: SubwordSampling) -> list[int]:
        pieces, lengths = _rows(splits, chain.from_iterable(splits))
        scores = np.add.reduceat(self._scores[pieces], starts_of(lengths))
        weights = np.cumsum(np.exp((scores - scores.max()) * sampling.alpha))
        return np.searchsorted(weights, draws * weights[-1], side="right").tolist()

    def _looked_up(self, splits: list[list[int]], spell: Callable[[int], list[str]]) -> Rows:
        pieces, lengths = _rows(splits, chain.from_iterable(splits))
        values = self._id_of_piece[pieces]
        if not len(places := (values == IRREGULAR).nonzero()[0]):
            return Rows(values, lengths)
        irregular = np.unique(piece_of(starts_of(lengths), places))
        words = [" ".join(spell(row)).split() for row in irregular.tolist()]
        return _replaced(Rows(values, lengths), irregular, self.symbols.of_words(words))


def _rows(rows: Sequence[Sequence[Any]], values: Iterable[Any]) -> Rows:
    lengths = list(map(len, rows))
    return Rows(np.fromiter(values, np.int32, sum(lengths)), np.array(lengths, np.int32))


def _replaced(rows: Rows, which: Array, others: Rows) -> Rows:
    chosen = np.zeros(len(rows.lengths), dtype=bool)
    chosen[which] = True
    lengths = rows.lengths.copy()
    lengths[which] = others.lengths
    values, places = np.empty(lengths.sum(), dtype=np.int32), np.repeat(chosen, lengths)
    values[places] = others.values
    values[~places] = rows.values[np.repeat(~chosen, rows.lengths)]
    return Rows(values, lengths)
