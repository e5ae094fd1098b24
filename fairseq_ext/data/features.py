"""Extracted speech features, copied once from their file into the batch."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary

from fairseq_ext.corpora.features import FeatureFiles, FeatureSet
from fairseq_ext.corpora.ragged import spans_of
from fairseq_ext.data.base import Batch, PlannedDataset, Window, one_batch
from fairseq_ext.data.buffers import reused_array
from fairseq_ext.data.feature_item import FeatureItem, frames_of
from fairseq_ext.errors import InputError
from fairseq_ext.mix.ledger import Mixture
from fairseq_ext.sampling.arrays import Array, piece_of, starts_of

PRECISIONS: dict[torch.dtype, np.dtype[Any]] = {
    torch.float32: np.dtype(np.float32),
    torch.float16: np.dtype(np.float16),
}
AUX_PAD = -1
WINDOW_BYTES = 2**25


class FeatureDataset(PlannedDataset):
    """Named corpora of one or more feature sets each. It pickles as paths."""

    def __init__(
        self,
        corpora: Mapping[str, Sequence[FeatureFiles]],
        label_dict: Dictionary | None,
        dtype: torch.dtype = torch.float32,
        mixture: Mixture | None = None,
    ) -> None:
        if dtype not in PRECISIONS:
            raise InputError(f"batches can be torch.float32 or torch.float16, not {dtype}")
        self._corpora, self.label_dict, self.dtype = corpora, label_dict, dtype
        symbols, unknown = (
            ({}, 0) if label_dict is None else (dict(label_dict.indices), label_dict.unk())
        )
        self.corpus_sets = [
            [FeatureSet(each, symbols, unknown) for each in files] for files in corpora.values()
        ]
        super().__init__(list(corpora), [sum(map(len, sets)) for sets in self.corpus_sets], mixture)
        self.sets = sets = [each for sets in self.corpus_sets for each in sets]
        self.format = _format_of(sets[0])
        for other in sets:
            if _format_of(other) != self.format:
                raise InputError(
                    f"{sets[0].prefix} has {self.format}, "
                    f"but {other.prefix} has {_format_of(other)}"
                )
        self.width = sets[0].frames.shape[1]
        self.window_tokens = WINDOW_BYTES // (4 * self.width)
        self._set_offsets = starts_of(np.array([len(each) for each in sets])).tolist()
        self._lengths = (
            sets[0].lengths if len(sets) == 1 else np.concatenate([s.lengths for s in sets])
        )

    def __getstate__(self) -> dict[str, Any]:
        opened = ("corpus_sets", "sets", "_lengths")
        return {key: value for key, value in vars(self).items() if key not in opened}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        FeatureDataset.__init__(self, self._corpora, self.label_dict, self.dtype, self.mixture)

    def lengths(self, ids: Array) -> list[Array]:
        return [self._lengths[ids]]

    def left_out(self, corpus: int) -> Iterator[tuple[str, Array]]:
        return (each for features in self.corpus_sets[corpus] for each in features.left_out.items())

    @property
    def sizes(self) -> Array:
        return self._lengths

    def line_of(self, index: int) -> int:
        """The utterance's line in its files, counted from 0, before any was skipped."""
        features, row = self._locate(index)
        return int(features.lines[row])

    def describe(self, row_id: int) -> str:
        return f"{self._locate(row_id)[0].prefix}.lengths, line {self.line_of(row_id) + 1}"

    def __getitem__(self, index: int) -> FeatureItem:
        features, row = self._locate(index)
        start = features.starts[row]
        item = {"id": index, "features": features.frames[start : start + features.lengths[row]]}
        if features.labels is not None:
            item["target"] = torch.from_numpy(features.labels[row].astype(np.int32))
        if features.aux_targets is not None:
            item["aux_target"] = torch.from_numpy(features.aux_targets[row])
        return FeatureItem(item)

    def collater(self, samples: Sequence[Mapping[str, Any]]) -> Batch:
        return self._collate(samples, None) if len(samples) else {}

    def read(self, window: Window) -> list[Batch]:
        items = [self[row] for row in window.ids.tolist()]
        sets = piece_of(self._set_offsets, window.ids)
        for number in np.unique(sets).tolist():
            self.sets[number].prepare(window.ids[sets == number] - self._set_offsets[number])
        corpus = torch.from_numpy(piece_of(self.offsets, window.ids))
        batches = []
        for number, (start, size) in enumerate(
            zip(starts_of(window.sizes).tolist(), window.sizes.tolist())
        ):
            width = None if window.widths is None else int(window.widths[number])
            batch = self._collate(items[start : start + size], width, window.length_multiple)
            batches.append({"target": None, **batch, "corpus_id": corpus[start : start + size]})
        return batches

    def filler(self, corpus: int, width: int | None = None) -> Batch:
        item = {"id": -1, "features": np.zeros((min(width or 16, 16), self.width), np.float32)}
        if self.sets[0].labels is not None and self.label_dict is not None:
            item["target"] = torch.tensor([self.label_dict.unk()], dtype=torch.int32)
        if self.sets[0].aux_targets is not None:
            item["aux_target"] = torch.tensor([AUX_PAD])
        return {**self._collate([item], width), "corpus_id": torch.tensor([corpus])}

    def blank(self, corpus: int, width: int) -> Batch:
        """CTC's loss is zero only for no labels in no frames."""
        batch = self.filler(corpus, width)
        batch["net_input"]["padding_mask"].fill_(True)
        if "target" in batch and self.label_dict is not None:
            batch["target"].fill_(self.label_dict.pad())
        return batch

    def _collate(
        self, items: Sequence[Mapping[str, Any]], width: int | None, multiple: int = 1
    ) -> Batch:
        window = one_batch([item["id"] for item in items], width, multiple)
        rows = list(map(frames_of, items))
        lengths = np.array([len(frames) for frames in rows])
        if width is None and not lengths.any():  # a model needs a frame, even if it is padding
            window = replace(window, widths=np.array([1]))
        padding = window.padding(lengths)
        cells = reused_array(
            (len(rows) * int(padding.widths[0]), rows[0].shape[1]), PRECISIONS[self.dtype]
        )
        padding.copy_rows(rows, cells)
        mask = np.zeros(len(cells), dtype=bool)
        mask[padding.holes] = True
        net_input = {"features": padding.split(cells)[0], "padding_mask": padding.split(mask)[0]}
        batch = {"id": torch.from_numpy(window.ids), "net_input": net_input}
        if "target" in items[0] and self.label_dict is not None:
            batch["target"] = _padded(
                [item["target"] for item in items], self.label_dict.pad(), width
            )
        if "aux_target" in items[0]:
            net_input["aux_target"] = _padded(
                [item["aux_target"] for item in items], AUX_PAD, width
            )
        return batch

    def _locate(self, index: int) -> tuple[FeatureSet, int]:
        if not 0 <= index < len(self._lengths):
            raise IndexError(f"row {index} is outside this dataset's {len(self):,} rows")
        number = bisect_right(self._set_offsets, index) - 1
        return self.sets[number], index - self._set_offsets[number]


class ExtractedFeaturesDataset(FeatureDataset):
    """A drop-in for the dataset of fairseq's wav2vec-U example.

    `dtype=torch.float16` gives batches in half precision. `skipped` and `unknown_labels` are
    counts, and `line_of(id)` leads back to the files.
    """

    def __init__(
        self,
        path: str | Path,
        split: str,
        min_length: int = 3,
        max_length: int | None = None,
        labels: str | None = None,
        label_dict: Dictionary | None = None,
        shuffle: bool = True,
        sort_by_length: bool = True,
        aux_target_postfix: str | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if labels is not None and label_dict is None:
            raise InputError(f"labels={labels!r} needs a label_dict")
        files = FeatureFiles(
            str(Path(path, split)), min_length, max_length, labels, aux_target_postfix
        )
        super().__init__({split: [files]}, label_dict, dtype)
        self.min_length, self.max_length = min_length, max_length
        self.shuffle, self.sort_by_length = shuffle, sort_by_length
        self.skipped, self.unknown_labels = self.sets[0].skipped, self.sets[0].unknown_labels

    def ordered_indices(self) -> Array:
        """Longest first, with the original's ties."""
        ties = np.random.permutation(len(self)) if self.shuffle else np.arange(len(self))
        return np.lexsort([ties, self.sizes])[::-1].copy() if self.sort_by_length else ties


def _format_of(features: FeatureSet) -> str:
    labels = "labels" if features.labels is not None else "no labels"
    aux = "auxiliary targets" if features.aux_targets is not None else "no auxiliary targets"
    return f"{features.frames.shape[1]} features a frame, {labels} and {aux}"


def _padded(rows: list[torch.Tensor], pad: int, least_width: int | None) -> torch.Tensor:
    """Under fixed shapes, labels are padded as wide as the frames."""
    spans = spans_of([row.numpy() for row in rows])
    width = max(int(spans.lengths.max()), least_width or 0)
    padding = one_batch(range(len(rows)), width).padding(spans.lengths)
    cells = padding.gather(np.append(spans.values, pad), spans.starts)
    cells[padding.holes] = pad
    return padding.split(cells)[0].to(rows[0].dtype)
