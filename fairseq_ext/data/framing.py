"""The tokens that a corpus's rows get around them. They are written as batches are read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.mix.token_settings import Framing
from fairseq_ext.sampling.arrays import Array


@dataclass(frozen=True)
class TokenFormat:
    """What all corpora of a dataset have in common."""

    pad: int
    eos: int
    vocabulary_sizes: tuple[int, int]  # before any language token was added
    left_pad: tuple[bool, bool] = (True, False)
    truncate_source_to: int | None = None
    block_bos: int | None = None  # put before each of a language model's blocks


class Prefixes:
    """The tokens put before one side, for each corpus."""

    def __init__(self, prefixes: Sequence[tuple[int, ...]]) -> None:
        self.counts = np.array([len(prefix) for prefix in prefixes])
        width = self.counts.max()
        self._columns = np.array([[*prefix, *[0] * (width - len(prefix))] for prefix in prefixes]).T

    def write(self, cells: Array, firsts: Array, corpus: Array) -> None:
        for place, tokens in enumerate(self._columns):
            chosen = self.counts[corpus] > place
            cells[firsts[chosen] + place] = tokens[corpus[chosen]]


class Framings:
    """The framing of each corpus, as arrays."""

    def __init__(self, framings: Sequence[Framing]) -> None:
        self.prefixes = [
            Prefixes([framing.source_prefix for framing in framings]),
            Prefixes([framing.target_prefix for framing in framings]),
        ]
        self.source_ends = np.array([framing.source_end for framing in framings])
        self.decoder_starts = np.array([framing.decoder_start for framing in framings])
        self.language_ids = (
            np.array([framing.language_ids for framing in framings])
            if framings[0].language_ids
            else None
        )
