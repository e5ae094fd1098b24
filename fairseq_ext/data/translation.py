"""Parallel corpora in any directions, read in bulk."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fairseq_ext.corpora.ragged import RaggedSet, spans_of
from fairseq_ext.data.alignments import add_alignments, add_weightless_link
from fairseq_ext.data.base import Batch, Window, one_batch
from fairseq_ext.data.padding import longest_first
from fairseq_ext.data.stored import StoredDataset
from fairseq_ext.data.token_batches import pair_batches


class TranslationDataset(StoredDataset):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._links = None
        if self.sides == 2 and any(part.alignments for part in self._parts):
            self.window_tokens //= 2
            self._links = RaggedSet([part.alignments or part.source for part in self._parts])
            self._has_links = np.array([bool(part.alignments) for part in self._parts])
            self._links_reversed = np.array([part.alignments_reversed for part in self._parts])

    def read(self, window: Window) -> list[Batch]:
        parts, rows = self._locate(window.ids)
        readable = self._readable(window.epoch)
        stored = readable[0].lengths(parts, rows)
        order = longest_first(self._framed(0, stored, self._part_corpus[parts]), window.sizes)
        ids, parts, rows = window.ids[order], parts[order], rows[order]
        corpus, framings = self._part_corpus[parts], self.framings

        paddings, cells, added = [], [], []
        for side, files in enumerate(readable):
            spans = files.spans(parts, rows, None if side else stored[order])
            lengths = self._framed(side, spans.lengths, corpus)
            padding = window.padding(lengths, self.format.left_pad[side])
            added.append(framings.prefixes[side].counts[corpus])
            tokens = self._gather(padding, spans, added[side], ids, side)
            framings.prefixes[side].write(tokens, padding.firsts, corpus)
            if side == 0:
                tokens[padding.firsts + lengths - 1] = framings.source_ends[corpus]
            paddings.append(padding)
            cells.append(tokens)
        language_ids = None if framings.language_ids is None else framings.language_ids[corpus]
        starts = framings.decoder_starts[corpus]
        batches = pair_batches(ids, corpus, paddings, cells, starts, language_ids, self.format.pad)
        if self._links is not None:
            lengths = self._links.lengths(parts, rows) * self._has_links[parts]
            links = self._links.spans(parts, rows, lengths)
            add_alignments(
                batches, links, self._links_reversed[parts], paddings, added, self.format.pad
            )
        return batches

    def filler(self, corpus: int, width: int | None = None) -> Batch:
        batch = super().filler(corpus, width)
        if self._links is not None:
            add_weightless_link(batch, self.format.pad)
        return batch

    def __getitem__(self, index: int) -> dict[str, Any]:
        """All that `collater` needs, so items can be changed, or mixed with other datasets'."""
        part_number, row = self._locate_one(index)
        corpus, part = int(self._part_corpus[part_number]), self._parts[part_number]
        framing = self.corpora[corpus].framing
        prefixes = (framing.source_prefix, framing.target_prefix)[: self.sides]
        sides = [
            np.concatenate([np.array(prefix, dtype=np.int64), self._stored_row(index, side)])
            for side, prefix in enumerate(prefixes)
        ]
        source = sides[0][: self.format.truncate_source_to]
        source[-1] = framing.source_end
        item = {
            "id": index,
            "corpus_id": corpus,
            "source": torch.from_numpy(source),
            "target": torch.from_numpy(sides[1]) if self.sides == 2 else None,
            "framing": framing,
        }
        if self._links is not None and part.alignments:
            links = part.alignments[row].reshape(-1, 2)[:, :: -1 if part.alignments_reversed else 1]
            item["alignment"] = torch.from_numpy((links + list(map(len, prefixes))).ravel())
        return item

    def collater(self, samples: Sequence[dict[str, Any]]) -> Batch:
        if not samples:
            return {}
        samples = sorted(samples, key=lambda item: -len(item["source"]))
        window = one_batch([item["id"] for item in samples])
        paddings, cells = [], []
        for key, left in zip(("source", "target")[: self.sides], self.format.left_pad):
            spans = spans_of([item[key].numpy() for item in samples])
            paddings.append(window.padding(spans.lengths, left))
            cells.append(paddings[-1].gather(spans.values, spans.starts))
        framings = [item["framing"] for item in samples]
        batches = pair_batches(
            window.ids,
            np.array([item["corpus_id"] for item in samples]),
            paddings,
            cells,
            np.array([framing.decoder_start for framing in framings]),
            np.array([each.language_ids for each in framings])
            if framings[0].language_ids
            else None,
            self.format.pad,
        )
        if any("alignment" in item for item in samples):
            none, zeros = torch.zeros(0, dtype=torch.int64), np.zeros_like(window.ids)
            links = spans_of([item.get("alignment", none).numpy() for item in samples])
            add_alignments(batches, links, zeros, paddings, [zeros, zeros], self.format.pad)
        return batches[0]
