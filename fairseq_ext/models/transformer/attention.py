"""Attention on packed tokens. It is the only part of the transformer that knows about rows."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from fairseq import modules
from torch import Tensor, nn
from torch.nn import functional

from fairseq_ext.data.collation.packing import PackedBatch
from fairseq_ext.sampling.arrays import Array, ranges, starts_of

ENCODER = 0
DECODER = -1


class Attention(Protocol):
    def __call__(
        self,
        projections: Tensor,
        memory_projections: Tensor | None,
        stack_index: int,
        head_count: int,
        dropout: float,
    ) -> Tensor:
        """Return the context vectors of a stack's tokens, as (token, width).

        Args:
            projections: Each token's query, key and value, concatenated. For cross-attention,
                only its query.
            memory_projections: For cross-attention, each encoder token's key and value.
            stack_index: `ENCODER` or `DECODER`. The decoder's self-attention is causal.
            head_count: The number of attention heads.
            dropout: The probability of dropping an attention weight.
        """


# Takes (query, key, value) as (token, head, head width), the row offsets of queries and of keys,
# an upper bound on the row length, the dropout probability, and whether attention is causal.
VariableLengthKernel = Callable[[Sequence[Tensor], Tensor, Tensor, int, float, bool], Tensor]


def run_flash_kernel(
    heads: Sequence[Tensor],
    query_offsets: Tensor,
    key_offsets: Tensor,
    max_length: int,
    dropout: float,
    is_causal: bool,
) -> Tensor:
    """Call the operator directly, because torch's public `varlen_attn` has no dropout."""
    return torch.ops.aten._flash_attention_forward(
        *heads, query_offsets, key_offsets, max_length, max_length, dropout, is_causal, False
    )[0]


def run_memory_efficient_kernel(
    heads: Sequence[Tensor],
    query_offsets: Tensor,
    key_offsets: Tensor,
    max_length: int,
    dropout: float,
    is_causal: bool,
) -> Tensor:
    return torch.ops.aten._efficient_attention_forward(
        *(tensor.unsqueeze(0) for tensor in heads),
        bias=None,
        cu_seqlens_q=query_offsets,
        cu_seqlens_k=key_offsets,
        max_seqlen_q=max_length,
        max_seqlen_k=max_length,
        dropout_p=dropout,
        custom_mask_type=int(is_causal),
        compute_log_sumexp=True,
    )[0].squeeze(0)


def select_kernel(model: nn.Module) -> VariableLengthKernel | None:
    """Return the kernel for the device, dtype and heads of `model`, or None if there is none."""
    weight = next(model.parameters())
    layers = [layer for layer in model.modules() if isinstance(layer, modules.MultiheadAttention)]
    if not weight.is_cuda or torch.version.hip:
        return None
    if any(layer.head_dim % 8 or layer.head_dim > 128 for layer in layers):
        return None
    if weight.dtype != torch.float32 and torch.cuda.get_device_capability(weight.device)[0] >= 8:
        return run_flash_kernel
    # The startup check runs without dropout, so it would not detect a defect in this kernel's.
    if any(layer.dropout_module.p for layer in layers):
        return None
    return run_memory_efficient_kernel


class VariableLengthAttention:
    """One GPU kernel call for all rows. It reads the offsets on the device, so graphs replay it."""

    def __init__(
        self, kernel: VariableLengthKernel, offsets: Sequence[Tensor], max_length: int
    ) -> None:
        self._kernel = kernel
        self._offsets = [stack_offsets.int() for stack_offsets in offsets]
        self._max_length = max_length

    def __call__(
        self,
        projections: Tensor,
        memory_projections: Tensor | None,
        stack_index: int,
        head_count: int,
        dropout: float,
    ) -> Tensor:
        query_offsets = key_offsets = self._offsets[stack_index]
        if memory_projections is None:
            heads = projections.unflatten(1, (3, head_count, -1)).unbind(1)
        else:
            key_offsets = self._offsets[ENCODER]
            keys_and_values = memory_projections.unflatten(1, (2, head_count, -1)).unbind(1)
            heads = (projections.unflatten(1, (head_count, -1)), *keys_and_values)
        is_causal = stack_index == DECODER and memory_projections is None
        context = self._kernel(
            heads, query_offsets, key_offsets, self._max_length, dropout, is_causal
        )
        return context.flatten(1)


class GroupedAttention:
    """Pads each length group for torch's public operator, so it runs on any device and dtype."""

    def __init__(self, batch: PackedBatch, device: torch.device, dtype: torch.dtype) -> None:
        self._paddings = [
            _GroupPadding(rows.lengths, batch.group_sizes, device) for rows in batch.stacks
        ]
        # Padding follows a row's tokens, so causal attention needs no mask.
        self._no_masks: list[Tensor | None] = [None] * len(batch.group_sizes)
        self._encoder_masks = self._no_masks
        if len(batch.stacks) > 1:
            self._encoder_masks = self._paddings[ENCODER].build_key_masks(dtype)

    def __call__(
        self,
        projections: Tensor,
        memory_projections: Tensor | None,
        stack_index: int,
        head_count: int,
        dropout: float,
    ) -> Tensor:
        padding = self._paddings[stack_index]
        if memory_projections is None:
            groups = padding.split_heads(projections, 3, head_count)
        else:
            queries = padding.split_heads(projections, 1, head_count)
            memories = self._paddings[ENCODER].split_heads(memory_projections, 2, head_count)
            groups = [query + memory for query, memory in zip(queries, memories)]
        is_causal = stack_index == DECODER and memory_projections is None
        contexts = [
            functional.scaled_dot_product_attention(query, key, value, mask, dropout, is_causal)
            for (query, key, value), mask in zip(
                groups, self._no_masks if is_causal else self._encoder_masks
            )
        ]
        return padding.join_heads(contexts)


class _GroupPadding:
    """Converts between packed tokens and one right-padded tensor for each length group."""

    def __init__(self, lengths: Array, group_sizes: Array, device: torch.device) -> None:
        widths = np.maximum.reduceat(lengths, starts_of(group_sizes))
        self._device = device
        self._shapes = list(zip(group_sizes.tolist(), widths.tolist()))
        self._padded_sizes = (group_sizes * widths).tolist()
        self._padded_indices: Tensor | None = None  # of each packed token; None without padding
        if sum(self._padded_sizes) > lengths.sum():
            padded_indices = ranges(starts_of(np.repeat(widths, group_sizes)), lengths)
            # Padding repeats the first token, which the mask or causality then hides.
            packed_indices = np.zeros(sum(self._padded_sizes), dtype=np.int64)
            packed_indices[padded_indices] = np.arange(len(padded_indices))
            self._padded_indices = torch.from_numpy(padded_indices).to(device, non_blocking=True)
            self._packed_indices = torch.from_numpy(packed_indices).to(device, non_blocking=True)

    def build_key_masks(self, dtype: torch.dtype) -> list[Tensor | None]:
        if self._padded_indices is None:
            return [None] * len(self._shapes)
        mask = torch.full((sum(self._padded_sizes),), -torch.inf, dtype=dtype, device=self._device)
        mask.index_fill_(0, self._padded_indices, 0)
        # Each mask gets its own memory, because GPU kernels require an aligned address.
        return [
            group_mask.view(row_count, 1, 1, width).clone()
            for group_mask, (row_count, width) in zip(mask.split(self._padded_sizes), self._shapes)
        ]

    def split_heads(
        self, packed: Tensor, projection_count: int, head_count: int
    ) -> list[tuple[Tensor, ...]]:
        """Return each group's projections, as (row, head, position, head width)."""
        if self._padded_indices is not None:
            packed = packed.index_select(0, self._packed_indices)
        groups = packed.split(self._padded_sizes) if len(self._shapes) > 1 else [packed]
        if projection_count == 1:
            return [
                (group.view(*shape, head_count, -1).transpose(1, 2),)
                for group, shape in zip(groups, self._shapes)
            ]
        return [
            group.view(*shape, projection_count, head_count, -1).transpose(1, 3).unbind(2)
            for group, shape in zip(groups, self._shapes)
        ]

    def join_heads(self, contexts: list[Tensor]) -> Tensor:
        groups = [
            context.transpose(1, 2).reshape(size, -1)
            for context, size in zip(contexts, self._padded_sizes)
        ]
        padded = torch.cat(groups) if len(groups) > 1 else groups[0]
        if self._padded_indices is None:
            return padded
        return padded.index_select(0, self._padded_indices)
