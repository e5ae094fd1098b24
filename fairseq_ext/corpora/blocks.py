"""A monolingual corpus as the token blocks of fairseq's language modelling task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairseq_ext.corpora.cache import cached_arrays
from fairseq_ext.corpora.discovery import PairFiles
from fairseq_ext.corpora.index_cache import FEWEST_CACHED_ROWS, version_with_sample
from fairseq_ext.corpora.parallel import Pair, PairOpener
from fairseq_ext.corpora.ragged import Ragged
from fairseq_ext.corpora.text_pairs import TextOpener
from fairseq_ext.sampling.arrays import Array


@dataclass(frozen=True)
class Blocking:
    mode: str  # fairseq's --sample-break-mode
    tokens: int
    # Gives each block's (start, stop) from the sentences' lengths, the mode and `tokens`.
    cut: Any


class BlockOpener(PairOpener):
    """Each part is cut on its own, so no block spans two files."""

    def __init__(
        self, eos: int, dataset_impl: str | None, blocking: Blocking, text: TextOpener | None = None
    ) -> None:
        super().__init__(eos, dataset_impl, False, text)
        self._blocking = blocking

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockOpener, (self._eos, self._dataset_impl, self._blocking, self._text)

    def open(self, files: PairFiles | Pair) -> Pair:
        pair = super().open(files)
        if isinstance(files, Pair) or self._blocking.mode == "eos" or not len(pair):
            return pair
        return replace(pair, source=self._blocks(pair.source))

    def _blocks(self, sentences: Ragged) -> Ragged:
        mode, tokens = self._blocking.mode, self._blocking.tokens

        def build() -> list[Array]:
            if mode == "none":
                starts = np.arange(0, len(sentences.values), tokens)
                stops = np.minimum(starts + tokens, len(sentences.values))
            else:
                starts, stops = self._blocking.cut(
                    sentences.lengths.astype(np.int64), mode, tokens
                ).T
            return [starts.copy(), (stops - starts).astype(np.int32)]

        if len(sentences) < FEWEST_CACHED_ROWS:
            starts, lengths = build()
        else:
            subject = {"files": [sentences.location], "blocks": [mode, tokens]}
            starts, lengths = cached_arrays(
                "blocks", subject, version_with_sample(sentences), build
            )
        unit = f"block (of {tokens}, {mode})"
        return replace(
            sentences, starts=starts, lengths=lengths, start_unit=1, unit=unit, cut_from=sentences
        )
