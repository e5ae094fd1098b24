"""The tensors of a fairseq transformer, arranged as the functional transformer reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from fairseq import modules
from torch import Tensor, nn
from torch.nn import functional

# Maps parameters to tensors whose concatenation equals theirs, if possible to a single view.
ParameterLookup = Callable[[Sequence[Tensor]], list[Tensor]]
Activation = Callable[[Tensor], Tensor]

# The same functions as fairseq's, in one kernel each.
FUSED_ACTIVATIONS: dict[Activation, Activation] = {
    modules.gelu: functional.gelu,
    modules.gelu_accurate: partial(functional.gelu, approximate="tanh"),
}


class Projection:
    """Linear layers with the same input, applied in one matrix product."""

    def __init__(self, layers: Sequence[nn.Linear], lookup: ParameterLookup) -> None:
        self._weights = lookup([layer.weight for layer in layers])
        self._biases = [] if layers[0].bias is None else lookup([layer.bias for layer in layers])

    def __call__(self, hidden: Tensor) -> Tensor:
        bias = _concatenate(self._biases) if self._biases else None
        return functional.linear(hidden, _concatenate(self._weights), bias)


def _concatenate(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor
    eps: float


@dataclass(frozen=True, kw_only=True)
class Sublayer:
    """An attention or feed-forward block. Dropout modules are kept, since `p` may change."""

    input_projection: Projection
    output_projection: Projection
    inner_dropout: modules.FairseqDropout
    output_dropout: modules.FairseqDropout
    norm: Norm
    normalize_before: bool
    activation: Activation | None = None  # None for attention
    head_count: int = 0
    memory_projection: Projection | None = None  # the keys and values of cross-attention


@dataclass(frozen=True, kw_only=True)
class Stack:
    """An encoder or a decoder."""

    token_embedding: Tensor
    embedding_scale: float
    input_projection: Projection | None
    position_embedding: Tensor | None
    embedding_norm: Norm | None
    embedding_dropout: modules.FairseqDropout
    layers: list[list[Sublayer]]
    layer_drop: modules.LayerDropModuleList | None
    final_norm: Norm | None
    output_projection: Projection | None
    pad_index: int
    max_length: int


def find_fusable_parameters(model: nn.Module) -> list[list[Tensor]]:
    """Return the lists of parameters that a `Projection` of `model` concatenates."""
    return [
        [getattr(layer, name) for layer in _get_fused_layers(module)]
        for module in model.modules()
        if isinstance(module, modules.MultiheadAttention)
        for name in ("weight", "bias")
        if getattr(module.k_proj, name) is not None
    ]


def _get_fused_layers(attention: Any) -> list[nn.Linear]:
    if attention.self_attention:
        return [attention.q_proj, attention.k_proj, attention.v_proj]
    return [attention.k_proj, attention.v_proj]


def read_stack(stack: Any, lookup: ParameterLookup) -> Stack:
    """Describe a fairseq encoder or decoder by the tensors that `lookup` returns for it."""

    def read_optional_norm(norm: nn.LayerNorm | None) -> Norm | None:
        return None if norm is None else _read_norm(norm, lookup)

    def read_optional_projection(name: str) -> Projection | None:
        layer = getattr(stack, name, None)
        return None if layer is None else Projection([layer], lookup)

    has_layer_drop = isinstance(stack.layers, modules.LayerDropModuleList)
    return Stack(
        token_embedding=lookup([stack.embed_tokens.weight])[0],
        embedding_scale=stack.embed_scale,
        input_projection=read_optional_projection("project_in_dim"),
        position_embedding=_read_position_embedding(stack, lookup),
        embedding_norm=read_optional_norm(stack.layernorm_embedding),
        embedding_dropout=stack.dropout_module,
        layers=[_read_layer(stack.layers[index], lookup) for index in range(len(stack.layers))],
        layer_drop=stack.layers if has_layer_drop else None,
        final_norm=read_optional_norm(stack.layer_norm),
        output_projection=read_optional_projection("project_out_dim"),
        pad_index=stack.padding_idx,
        max_length=stack.max_positions(),
    )


def _read_position_embedding(stack: Any, lookup: ParameterLookup) -> Tensor | None:
    embedding = stack.embed_positions
    if embedding is None:
        return None
    if isinstance(embedding, modules.LearnedPositionalEmbedding):
        return lookup([embedding.weight])[0]
    # fairseq replaces its own table as lengths grow, which a CUDA graph would not follow.
    row_count = stack.max_positions() + stack.padding_idx + 1
    table = embedding.get_embedding(row_count, embedding.embedding_dim, stack.padding_idx)
    return table.to(stack.embed_tokens.weight)


def _read_norm(norm: nn.LayerNorm, lookup: ParameterLookup) -> Norm:
    return Norm(lookup([norm.weight])[0], lookup([norm.bias])[0], norm.eps)


def _read_layer(layer: Any, lookup: ParameterLookup) -> list[Sublayer]:
    sublayers = [_read_attention(layer, layer.self_attn, layer.self_attn_layer_norm, lookup)]
    if getattr(layer, "encoder_attn", None) is not None:
        sublayers.append(
            _read_attention(layer, layer.encoder_attn, layer.encoder_attn_layer_norm, lookup)
        )
    feed_forward = Sublayer(
        input_projection=Projection([layer.fc1], lookup),
        output_projection=Projection([layer.fc2], lookup),
        inner_dropout=layer.activation_dropout_module,
        output_dropout=layer.dropout_module,
        norm=_read_norm(layer.final_layer_norm, lookup),
        normalize_before=layer.normalize_before,
        activation=FUSED_ACTIVATIONS.get(layer.activation_fn, layer.activation_fn),
    )
    return [*sublayers, feed_forward]


def _read_attention(
    layer: Any, attention: Any, norm: nn.LayerNorm, lookup: ParameterLookup
) -> Sublayer:
    fused = Projection(_get_fused_layers(attention), lookup)
    is_self_attention = attention.self_attention
    return Sublayer(
        input_projection=fused if is_self_attention else Projection([attention.q_proj], lookup),
        output_projection=Projection([attention.out_proj], lookup),
        inner_dropout=attention.dropout_module,
        output_dropout=layer.dropout_module,
        norm=_read_norm(norm, lookup),
        normalize_before=layer.normalize_before,
        head_count=attention.num_heads,
        memory_projection=None if is_self_attention else fused,
    )
