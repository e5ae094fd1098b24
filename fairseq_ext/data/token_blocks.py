"""Token blocks for language modelling, read in bulk."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data.token_block_utils_fast import _get_slice_indices_fast

from fairseq_ext.corpora.ragged import spans_of
from fairseq_ext.data.base import Batch, Window, one_batch
from fairseq_ext.data.padding import Padding
from fairseq_ext.data.stored import StoredDataset
from fairseq_ext.data.token_batches import shifted, token_batches
from fairseq_ext.sampling.arrays import Array


def cut_at_sentences(lengths: Array, mode: str, tokens: int) -> Array:
    """fairseq's own cuts. An empty line, which is one token, ends a document."""
    return _get_slice_indices_fast(lengths, mode, tokens, 1).reshape(-1, 2)


class TokenBlockDataset(StoredDataset):
    """A block is the target, and the source is the same text one token earlier.

    As in fairseq, the <s> of --add-bos-token goes before both, and no size counts it.
    """

    def read(self, window: Window) -> list[Batch]:
        parts, rows = self._locate(window.ids)
        corpus, files, bos = self._part_corpus[parts], self._files[0], self.format.block_bos
        spans, added = files.spans(parts, rows), int(bos is not None)
        padding = window.padding(spans.lengths + added, uncounted=added)
        target = self._gather(padding, spans, np.full(len(rows), added), window.ids, 0)
        target[padding.holes] = self.format.pad
        preceding = files.preceding(parts, rows, self.format.eos)
        preceding = np.where(
            preceding == self.format.eos, self.framings.decoder_starts[corpus], preceding
        )
        source = shifted(padding, target, preceding, self.format.pad)
        if bos is not None:
            source[padding.firsts + 1] = preceding
            source[padding.firsts] = target[padding.firsts] = bos
        return _batches(window.ids, corpus, padding, source, target)

    def __getitem__(self, index: int) -> dict[str, Any]:
        part, row = self._locate_one(index)
        corpus, file = int(self._part_corpus[part]), self._parts[part].source
        start = file.starts[row] // file.start_unit
        preceding = int(file.values[start - 1]) - file.bias if start else self.format.eos
        if preceding == self.format.eos:
            preceding = self.corpora[corpus].framing.decoder_start
        bos = [] if self.format.block_bos is None else [self.format.block_bos]
        tokens = self._stored_row(index, 0)
        return {
            "id": index,
            "corpus_id": corpus,
            "source": torch.from_numpy(np.concatenate([[*bos, preceding], tokens[:-1]])),
            "target": torch.from_numpy(np.concatenate([np.array(bos, dtype=np.int64), tokens])),
        }

    def collater(self, samples: Sequence[dict[str, Any]]) -> Batch:
        if not samples:
            return {}
        window = one_batch([item["id"] for item in samples])
        sides = [spans_of([item[key].numpy() for item in samples]) for key in ("source", "target")]
        padding = window.padding(sides[0].lengths)
        source, target = (padding.gather(spans.values, spans.starts) for spans in sides)
        source[padding.holes] = target[padding.holes] = self.format.pad
        corpus = np.array([item["corpus_id"] for item in samples])
        return _batches(window.ids, corpus, padding, source, target)[0]


def _batches(
    ids: Array, corpus: Array, padding: Padding, source: Array, target: Array
) -> list[Batch]:
    batches = token_batches(ids, corpus, padding, source, padding.lengths)
    for batch, wanted in zip(batches, padding.split(target)):
        batch["target"] = wanted
    return batches
