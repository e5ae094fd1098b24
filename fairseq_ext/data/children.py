"""What a mix needs to know about datasets that it did not write."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from fairseq.data import (
    FairseqDataset,
    FairseqIterableDataset,
    LanguagePairDataset,
    NestedDictionaryDataset,
)
from fairseq.data.multi_corpus_dataset import MultiCorpusDataset as StockMix

from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array

# The attributes that the collaters of fairseq's datasets and of ours read.
COLLATION_SETTINGS = (
    *("left_pad_source", "left_pad_target", "left_pad", "input_feeding", "pad_to_multiple"),
    *("eos", "pad_idx", "src_lang_id", "tgt_lang_id", "new_src_eos", "new_tgt_bos"),
    *("src_dict", "tgt_dict", "vocab", "label_dict", "fixed_pad_length", "format", "dtype"),
    *("pad", "batch_targets", "add_to_input"),
)


class Leaf(NamedTuple):
    """A dataset that is no mix itself."""

    name: str
    dataset: FairseqDataset
    share: float
    kind: tuple[Any, ...]  # leaves of one kind share batches


def leaves_of(mix: Any) -> list[Leaf]:
    """A mix inside a mix keeps its own distribution, within its share."""
    leaves = []
    for (name, child), weight in zip(mix.datasets.items(), mix.distribution):
        kind = (name,) if mix.batch_sample else ()
        if weight and is_mix(child):
            leaves += [
                Leaf(
                    f"{name}/{leaf.name}",
                    leaf.dataset,
                    weight * leaf.share,
                    (name, *leaf.kind) if leaf.kind else kind,
                )
                for leaf in leaves_of(child)
            ]
        elif weight:
            leaves.append(Leaf(str(name), child, weight, kind))
    return leaves


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        blame(error, name)
        raise


def blame(error: Exception, name: str) -> None:
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"Error from {name} dataset: {error.args[0]}",)
    else:
        error.args = (f"Error from {name} dataset", *error.args)


def check_child(name: str, child: Any) -> None:
    if isinstance(child, FairseqIterableDataset):
        raise InputError(f"{name} is a FairseqIterableDataset, which has no rows to draw from")
    if not isinstance(child, FairseqDataset):
        raise InputError(f"{name} is a {type(child).__name__}, not a FairseqDataset")


def collation_difference(first: Any, second: Any) -> str | None:
    """Why one dataset's collater cannot take the other's items, if it cannot."""
    collater = getattr(type(first), "collater", None)
    if collater is not getattr(type(second), "collater", None):
        return f"one is a {type(first).__name__} and the other a {type(second).__name__}"
    if is_mix(first) and first is not second:
        return "each wraps a mix of its own"
    for name in COLLATION_SETTINGS:
        ours, theirs = getattr(first, name, None), getattr(second, name, None)
        if ours is not theirs and (ours is None or theirs is None or not np.all([ours == theirs])):
            return f"their {name} differs"
    # A wrapper whose collater calls that of what it wraps depends on that one's settings too.
    if "collater" in getattr(getattr(collater, "__code__", None), "co_names", ()):
        wrapped = _wrapped(first), _wrapped(second)
        if wrapped[0].keys() != wrapped[1].keys():
            return "their fields differ"
        differences = (collation_difference(wrapped[0][key], wrapped[1][key]) for key in wrapped[0])
        return next(filter(None, differences), None)
    if isinstance(first, LanguagePairDataset) and (first.tgt is None) != (second.tgt is None):
        return "only one has targets"
    return None


def _wrapped(dataset: Any) -> Mapping[str, Any]:
    if isinstance(dataset, NestedDictionaryDataset):
        return dataset.defn
    if isinstance(getattr(dataset, "datasets", None), list):
        return {"": dataset.datasets[0]}
    return {"": dataset.dataset} if hasattr(dataset, "dataset") else {}


def is_mix(dataset: Any) -> bool:
    """Whether it is a `MultiCorpusDataset`, ours or fairseq's."""
    return isinstance(dataset, StockMix) or getattr(type(dataset), "mixes_children", False)


def child_lengths(child: FairseqDataset, in_bulk: bool = True) -> list[Array]:
    """The first and second part of each row's `size`, and its `num_tokens`.

    Bulk answers count only if they agree with a few single ones, which a subclass may override.
    """
    rows = len(child)
    samples = sorted({0, rows // 2, rows - 1}) if rows else []
    sizes = costs = None
    if in_bulk:
        # `sizes` is a property in many of fairseq's datasets, and some of those fail.
        with suppress(AttributeError, ValueError, NotImplementedError):
            sizes = _as_table(child.sizes, rows)
        with suppress(AttributeError, NotImplementedError):
            costs = np.asarray(child.num_tokens_vec(np.arange(rows)))
    if sizes is None or (sizes[:, samples] != _sizes_of(child, samples)).any():
        sizes = _sizes_of(child, range(rows))
    if costs is None or costs[samples].tolist() != [child.num_tokens(row) for row in samples]:
        costs = np.fromiter(map(child.num_tokens, range(rows)), np.int64, rows)
    kind = np.min_scalar_type(int(max(costs.max(initial=0), sizes.max(initial=0))))
    return [side.astype(kind) for side in (*sizes, costs)]


def _sizes_of(child: FairseqDataset, rows: Any) -> Array:
    try:
        sizes = [child.size(row) for row in rows]
    except NotImplementedError:
        sizes = [child.num_tokens(row) for row in rows]
    parts = (size if isinstance(size, Iterable) else [size] for size in sizes)
    table = _as_table(np.array([[part or 0 for part in size] for size in parts]), len(sizes))
    if table is None:
        raise InputError("size() must give a number, or a pair of numbers")
    return table


def _as_table(sizes: Any, rows: int) -> Array | None:
    """Two rows, from `sizes` in the layouts that fairseq's datasets use."""
    if isinstance(sizes, list) and all(np.shape(side) == (rows,) for side in sizes[:3]):
        sizes = np.array(sizes).T
    if not isinstance(sizes, np.ndarray) or sizes.dtype.kind not in "iuf" or len(sizes) != rows:
        return None
    columns = sizes[None] if sizes.ndim == 1 else sizes.T
    if len(columns) == 1:
        return np.stack([columns[0], np.zeros_like(columns[0])])
    return columns if len(columns) == 2 else None
