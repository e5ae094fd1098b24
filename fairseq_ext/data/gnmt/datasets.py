"""The five datasets, with GNMT's arguments."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from fairseq_ext.corpora.text_lines import read_lines
from fairseq_ext.corpora.text_pairs import TextSides
from fairseq_ext.data.gnmt.loader import WindowLoader
from fairseq_ext.data.gnmt.options import row_limit, whole_number
from fairseq_ext.data.gnmt.rows import LineDataset
from fairseq_ext.data.gnmt.samplers import (
    BucketingSampler,
    DistributedSampler,
    RankSampler,
    ShardingSampler,
    StaticDistributedSampler,
)
from fairseq_ext.data.gnmt.sides import (
    LazySide,
    RawSide,
    Side,
    StoredSide,
    SyntheticSide,
    tokenized_text,
)
from fairseq_ext.data.gnmt.tokenizer import FIRST_ORDINARY, FileName, Tokenizer
from fairseq_ext.errors import InputError
from fairseq_ext.mix.spec import TextFile

logger = logging.getLogger(__name__)

# Each batching's sampler, and what it needs from `batching_opt`.
BATCHINGS: dict[str, tuple[Any, list[str]]] = {
    "random": (DistributedSampler, []),
    "sharding": (ShardingSampler, ["shard_size"]),
    "bucketing": (BucketingSampler, ["num_buckets"]),
}


class TextDataset(LineDataset):
    """A row for each line of a file. Lengths count tokens, with BOS and EOS."""

    _lazy = False

    def __init__(
        self,
        src_fname: FileName,
        tokenizer: Tokenizer,
        min_len: int | None = None,
        max_len: int | None = None,
        sort: bool = False,
        max_size: int | None = None,
    ) -> None:
        self._load([src_fname], tokenizer, min_len, max_len, sort, max_size)

    def _load(
        self,
        files: Sequence[FileName],
        tokenizer: Tokenizer,
        min_len: int | None,
        max_len: int | None,
        sort: bool,
        max_size: int | None,
    ) -> None:
        paths, limit = [os.fspath(file) for file in files], row_limit(max_size)
        _length_range(min_len, max_len)  # before the wait for the tokenizer
        lazy: list[Side] = [LazySide(path, tokenizer) for path in paths if self._lazy]
        texts = [tokenized_text(path, tokenizer, limit, keep_tokens=not lazy) for path in paths]
        lengths = [side.lengths[:limit] for side in TextSides(texts, drops_empty=False).rows]
        super().__init__(lazy or [StoredSide(text.rows) for text in texts], lengths)
        self.tokenizer, self._name = tokenizer, " and ".join(paths)
        self.min_len, self.max_len = min_len, max_len
        self.filter_data(min_len, max_len)
        if sort:
            self.sort_by_length()

    def filter_data(self, min_len: int | None, max_len: int | None) -> None:
        """Keep the rows whose sides are all within these lengths, both included."""
        least, most = _length_range(min_len, max_len)
        kept = np.all([(least <= each) & (each <= most) for each in self._lengths], axis=0)
        self._keep(np.flatnonzero(kept))
        logger.log(
            logging.INFO if len(self) else logging.WARNING,
            f"{self._name}: {len(self):,} of {len(kept):,} lines kept, "
            f"with min_len={min_len} and max_len={max_len}",
        )

    def get_loader(
        self,
        batch_size: int = 1,
        seeds: Sequence[int] | None = None,
        shuffle: bool = False,
        num_workers: int = 0,
        batch_first: bool = False,
        pad: bool = False,
        batching: str | None = None,
        batching_opt: Mapping[str, int] | None = None,
        repeat: float = 1,
    ) -> DataLoader[Any]:
        if shuffle:
            if pad or repeat != 1:
                raise InputError("pad and repeat are for evaluation, and need shuffle=False")
            sampler = self._shuffling_sampler(batch_size, seeds, batching, batching_opt or {})
        else:
            if seeds is not None or batching is not None or batching_opt:
                raise InputError("seeds, batching and batching_opt need shuffle=True")
            sampler = StaticDistributedSampler(self, batch_size, pad, repeat)
        return WindowLoader(sampler, batch_first, num_workers)

    def _shuffling_sampler(
        self,
        batch_size: int,
        seeds: Sequence[int] | None,
        batching: str | None,
        options: Mapping[str, int],
    ) -> RankSampler:
        if batching not in BATCHINGS:
            raise InputError(f"batching must be one of {', '.join(BATCHINGS)}, not {batching!r}")
        # GNMT's train.py passes the options of all batchings, whichever it uses.
        known = [name for _, names in BATCHINGS.values() for name in names]
        if unknown := [name for name in options if name not in known]:
            raise InputError(f"batching_opt takes {' and '.join(known)}, not {unknown[0]!r}")
        kind, needed = BATCHINGS[batching]
        if missing := [name for name in needed if name not in options]:
            raise InputError(f"batching={batching!r} needs batching_opt[{missing[0]!r}]")
        return kind(self, batch_size, seeds, *(options[name] for name in needed))


class ParallelDataset(TextDataset):
    """A pair for each line of two files. `lengths` is `src_lengths + tgt_lengths`."""

    def __init__(
        self,
        src_fname: FileName,
        tgt_fname: FileName,
        tokenizer: Tokenizer,
        min_len: int | None = None,
        max_len: int | None = None,
        sort: bool = False,
        max_size: int | None = None,
    ) -> None:
        self._load([src_fname, tgt_fname], tokenizer, min_len, max_len, sort, max_size)


class LazyParallelDataset(ParallelDataset):
    """The same pairs, read from the files and tokenized when they are asked for."""

    _lazy = True


class EvaluationDataset(LineDataset):
    def get_loader(
        self,
        batch_size: int = 1,
        num_workers: int = 0,
        batch_first: bool = False,
        pad: bool = False,
        repeat: float = 1,
    ) -> DataLoader[Any]:
        sampler = StaticDistributedSampler(self, batch_size, pad, repeat)
        return WindowLoader(sampler, batch_first, num_workers)


class RawTextDataset(EvaluationDataset):
    """Text to translate. As in GNMT, `lengths` is a list of word counts, and sorting goes up."""

    longest_first = False

    def __init__(
        self,
        raw_data: Iterable[str] | None = None,
        raw_datafile: FileName | None = None,
        tokenizer: Tokenizer | None = None,
        sort: bool = False,
        max_size: int | None = None,
    ) -> None:
        if raw_data is None and raw_datafile:
            raw_data = read_lines(TextFile(os.fspath(raw_datafile)))
        elif raw_data is None or raw_datafile:
            raise InputError("RawTextDataset takes exactly one of raw_data and raw_datafile")
        if isinstance(raw_data, str):
            raise InputError("raw_data must be a list of lines, not one string")
        if tokenizer is None:
            raise InputError("RawTextDataset needs a tokenizer")
        self.tokenizer, self._texts = tokenizer, list(islice(raw_data, row_limit(max_size)))
        words = np.array([len(text.split()) for text in self._texts])
        super().__init__([RawSide(self._texts, tokenizer)], [words])
        if sort:
            self.sort_by_length()

    def _publish_lengths(self) -> None:
        self.lengths = self._lengths[0].tolist()
        self.raw_data = [self._texts[line] for line in self.indices]


class SyntheticDataset(EvaluationDataset):
    """Random ordinary tokens. An index always gives the same row."""

    def __init__(self, vocab_size: int, seq_len: int, nsamples: int) -> None:
        self.vocab_size = whole_number("vocab_size", vocab_size, FIRST_ORDINARY + 1)
        self.seq_len = whole_number("seq_len", seq_len)
        self.nsamples = whole_number("nsamples", nsamples, 0)
        super().__init__([SyntheticSide(vocab_size, seq_len)], [np.full(nsamples, seq_len)])


def _length_range(min_len: int | None, max_len: int | None) -> tuple[int, float]:
    least = 0 if min_len is None else whole_number("min_len", min_len, 0)
    return least, np.inf if max_len is None else whole_number("max_len", max_len, least)
