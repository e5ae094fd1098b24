"""The forward pass of a transformer on packed tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_ext.data.collation.packing import StackTensors
from fairseq_ext.models.transformer import kernels
from fairseq_ext.models.transformer.architecture import get_stacks
from fairseq_ext.models.transformer.attention import DECODER, ENCODER, Attention
from fairseq_ext.models.transformer.parameters import (
    Norm,
    ParameterLookup,
    Stack,
    Sublayer,
    read_stack,
)


class PackedTransformer:
    """Computes the decoder's features of a supported fairseq model, without calling its modules.

    Attributes:
        stacks: The encoder, if the model has one, and the decoder.
        output_weight: The weight of the output layer, which the loss applies.
        is_stochastic: If False, no dropout or LayerDrop is applied.
    """

    def __init__(self, model: Any, lookup: ParameterLookup, is_compiled: bool) -> None:
        self.stacks = [read_stack(stack, lookup) for stack in get_stacks(model)]
        self.output_weight = lookup([model.decoder.output_projection.weight])[0]
        self.is_stochastic = True
        self._is_compiled = is_compiled
        self._probability_tensors: dict[float, Tensor] = {}
        self._apply_activation = kernels.apply_activation
        self._add_and_normalize = kernels.add_and_normalize
        if is_compiled:
            self._apply_activation = kernels.compile_function(kernels.apply_activation, 1)
            self._add_and_normalize = kernels.compile_function(kernels.add_and_normalize, 2)

    def compute_features(self, inputs: Sequence[StackTensors], attention: Attention) -> Tensor:
        """Return the input of the output layer, as (decoder token, width)."""
        memory = None
        if len(self.stacks) > 1:
            memory = self._run_stack(ENCODER, inputs[ENCODER], attention, None)
        return self._run_stack(DECODER, inputs[DECODER], attention, memory)

    def _run_stack(
        self, stack_index: int, inputs: StackTensors, attention: Attention, memory: Tensor | None
    ) -> Tensor:
        stack = self.stacks[stack_index]
        residual = self._embed_tokens(stack, inputs)
        sublayers = [sublayer for layer in self._sample_layers(stack) for sublayer in layer]
        # For each sublayer, the norm that is applied to its input, and then the stack's last.
        input_norms = [
            sublayer.norm if sublayer.normalize_before else None for sublayer in sublayers
        ]
        input_norms.append(stack.final_norm)

        hidden = _apply_layer_norm(residual, input_norms[0])
        for sublayer, next_norm in zip(sublayers, input_norms[1:]):
            hidden = sublayer.input_projection(hidden)
            if sublayer.activation is not None:
                probability = self._get_kernel_probability(sublayer.inner_dropout)
                hidden = self._apply_activation(hidden, sublayer.activation, probability)
            else:
                memory_projections = None
                if sublayer.memory_projection is not None and memory is not None:
                    memory_projections = sublayer.memory_projection(memory)
                dropout = self._get_probability(sublayer.inner_dropout)
                hidden = attention(
                    hidden, memory_projections, stack_index, sublayer.head_count, dropout
                )
            residual, hidden = self._add_residual(
                sublayer, sublayer.output_projection(hidden), residual, next_norm
            )
        return hidden if stack.output_projection is None else stack.output_projection(hidden)

    def _embed_tokens(self, stack: Stack, inputs: StackTensors) -> Tensor:
        hidden = functional.embedding(inputs.tokens, stack.token_embedding, stack.pad_index)
        hidden = stack.embedding_scale * hidden
        if stack.input_projection is not None:
            hidden = stack.input_projection(hidden)
        if stack.position_embedding is not None:
            table = stack.position_embedding
            hidden = hidden + functional.embedding(inputs.positions, table, stack.pad_index)
        hidden = _apply_layer_norm(hidden, stack.embedding_norm)
        return kernels.apply_dropout(hidden, self._get_probability(stack.embedding_dropout))

    def _sample_layers(self, stack: Stack) -> list[list[Sublayer]]:
        """Apply LayerDrop, with the same random numbers as fairseq's module list."""
        if stack.layer_drop is None or not self.is_stochastic:
            return stack.layers
        values = torch.rand(len(stack.layers)).tolist()
        return [layer for layer, value in zip(stack.layers, values) if value > stack.layer_drop.p]

    def _add_residual(
        self, sublayer: Sublayer, output: Tensor, residual: Tensor, next_norm: Norm | None
    ) -> tuple[Tensor, Tensor]:
        """Return the residual stream after `sublayer`, and the input of the next one."""
        probability = self._get_kernel_probability(sublayer.output_dropout)
        norm = next_norm if sublayer.normalize_before else sublayer.norm
        if norm is None:
            residual = residual + kernels.apply_dropout(output, probability)
            return residual, residual
        residual, normalized = self._add_and_normalize(
            output, residual, norm.weight, norm.bias, norm.eps, probability
        )
        if sublayer.normalize_before:
            return residual, normalized
        return normalized, _apply_layer_norm(normalized, next_norm)

    def _get_probability(self, dropout: Any) -> float:
        return dropout.p if self.is_stochastic else 0.0

    def _get_kernel_probability(self, dropout: Any) -> kernels.Probability:
        """Under compilation, the startup check then runs the same compiled code as training."""
        probability = self._get_probability(dropout)
        if not self._is_compiled or dropout.p == 0:
            return probability
        if probability not in self._probability_tensors:
            device = self.output_weight.device
            self._probability_tensors[probability] = torch.full((), probability, device=device)
        return self._probability_tensors[probability]


def _apply_layer_norm(hidden: Tensor, norm: Norm | None) -> Tensor:
    if norm is None:
        return hidden
    return functional.layer_norm(hidden, norm.weight.shape, norm.weight, norm.bias, norm.eps)
