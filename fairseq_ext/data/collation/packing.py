"""Packs the tokens of padded batches end to end, on the host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.sampling.arrays import Array, ranges

# The tile size of the GPU attention kernels. A smaller `max_length` would save nothing.
MIN_STATIC_LENGTH = 128


class UnpackableBatchError(ValueError):
    """The batch has contents that only the model's own `forward` can interpret."""


@dataclass(frozen=True)
class PackedRows:
    """The rows of the encoder's or the decoder's input, without padding."""

    tokens: Array
    positions: Array  # of each token; fairseq counts from the padding index + 1
    lengths: Array  # of each row


@dataclass(frozen=True)
class PackedBatch:
    stacks: tuple[PackedRows, ...]  # the encoder's rows, if there is one, then the decoder's
    labels: Array  # for each decoder token; the padding index where it has no loss
    group_sizes: Array  # the row count of each length group
    max_length: int  # an upper bound on the length of every row


class BufferLayout(NamedTuple):
    """Everything about a batch that a CUDA graph freezes."""

    sizes: tuple[int, ...]
    max_length: int


class StackTensors(NamedTuple):
    tokens: Tensor
    positions: Tensor
    offsets: Tensor  # the start of each row, and the end of the last


def pack_groups(
    groups: Sequence[Mapping[str, Any]],
    input_keys: Sequence[str],
    pad_index: int,
    ignored_prefix_size: int = 0,
) -> PackedBatch:
    """Pack batches in fairseq's layout into one.

    Args:
        groups: The padded batches, on any device.
        input_keys: The key in `net_input` of each stack's tokens. The decoder's is last.
        pad_index: The index of the padding token.
        ignored_prefix_size: The number of leading target columns that have no loss.

    Raises:
        UnpackableBatchError: If removing the padding would change the loss.
    """
    for group in groups:
        if extra_keys := group["net_input"].keys() - {*input_keys, "src_lengths"}:
            raise UnpackableBatchError(f"net_input has the keys {', '.join(sorted(extra_keys))}")
    inputs = [[group["net_input"][key].numpy(force=True) for group in groups] for key in input_keys]
    targets = [group["target"].numpy(force=True) for group in groups]
    if ignored_prefix_size:
        targets = [target.copy() for target in targets]
        for target in targets:
            target[:, :ignored_prefix_size] = pad_index
    padded_labels = np.concatenate(targets, axis=None)

    stacks = []
    for matrices in inputs:
        padded_tokens = np.concatenate(matrices, axis=None)
        is_token = padded_tokens != pad_index
        row_counts, widths = np.array([matrix.shape for matrix in matrices]).T
        row_widths = np.repeat(widths, row_counts)
        lengths = np.add.reduceat(is_token, row_widths.cumsum() - row_widths, dtype=np.int64)
        if not lengths.all():
            raise UnpackableBatchError("a row has only padding")
        positions = ranges(np.full_like(lengths, pad_index + 1), lengths)
        stacks.append(PackedRows(padded_tokens[is_token], positions, lengths))

    # `is_token` and `row_counts` are now the decoder's.
    if len(padded_labels) != len(is_token) or (padded_labels[~is_token] != pad_index).any():
        raise UnpackableBatchError("a target token has no decoder input")
    return PackedBatch(
        stacks=tuple(stacks),
        labels=padded_labels[is_token],
        group_sizes=row_counts,
        max_length=max(int(rows.lengths.max()) for rows in stacks),
    )


def pad_to_static_shape(batch: PackedBatch, pad_index: int) -> PackedBatch:
    """Append rows without loss, so that all batches of a run have one of a few shapes.

    Variable-length attention kernels write no output outside the rows, so the added rows cover
    every added token, and each has at least one token in each stack.
    """
    row_count = len(batch.stacks[0].lengths)
    token_counts = [len(rows.tokens) for rows in batch.stacks]
    max_length = max(_round_up(batch.max_length, significant_bits=1), MIN_STATIC_LENGTH)
    row_capacity = row_count
    while True:
        row_capacity = _round_up(max(row_capacity + 1, 16), significant_bits=3)
        added_row_count = row_capacity - row_count
        token_capacity = _round_up(max(*token_counts, 256) + added_row_count, significant_bits=5)
        if token_capacity - min(token_counts) <= added_row_count * max_length:
            break

    stacks = []
    for rows in batch.stacks:
        padding = np.full(token_capacity - len(rows.tokens), pad_index)
        added_lengths = np.diff(np.arange(added_row_count + 1) * len(padding) // added_row_count)
        stacks.append(
            PackedRows(
                tokens=np.concatenate([rows.tokens, padding]),
                positions=np.concatenate([rows.positions, padding]),
                lengths=np.concatenate([rows.lengths, added_lengths]),
            )
        )
    return PackedBatch(
        stacks=tuple(stacks),
        labels=np.concatenate([batch.labels, padding]),
        group_sizes=np.append(batch.group_sizes, added_row_count),
        max_length=max_length,
    )


def _round_up(value: int, significant_bits: int) -> int:
    step = 1 << max(value.bit_length() - significant_bits, 0)
    return value + -value % step


def write_buffer(batch: PackedBatch, pin_memory: bool) -> tuple[Tensor, BufferLayout]:
    """Return all arrays of `batch` in one host tensor, so that one copy moves them."""
    arrays = [batch.labels]
    for rows in batch.stacks:
        arrays += [rows.tokens, rows.positions, np.concatenate([[0], rows.lengths.cumsum()])]
    layout = BufferLayout(tuple(map(len, arrays)), batch.max_length)
    buffer = torch.empty(sum(layout.sizes), dtype=torch.int64, pin_memory=pin_memory)
    np.concatenate(arrays, out=buffer.numpy())
    return buffer, layout


def view_buffer(buffer: Tensor, layout: BufferLayout) -> tuple[list[StackTensors], Tensor]:
    """Return each stack's tensors and the labels, as views of a buffer from `write_buffer`."""
    labels, *parts = buffer.split(layout.sizes)
    return [StackTensors(*parts[start : start + 3]) for start in range(0, len(parts), 3)], labels
