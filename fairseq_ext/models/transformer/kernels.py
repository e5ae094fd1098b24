"""The small elementwise functions that all layers share, and that `--compile-step` compiles."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairseq_ext.models.transformer.parameters import Activation

# Below this size, seeding a numpy generator costs more than it saves.
MIN_NUMPY_DROPOUT_SIZE = 8192

# A tensor under compilation, so that one compiled function serves every probability.
Probability = float | Tensor
Function = TypeVar("Function", bound=Callable[..., Any])


def apply_dropout(hidden: Tensor, probability: Probability) -> Tensor:
    if isinstance(probability, Tensor):
        is_kept = torch.rand(hidden.shape, device=hidden.device) >= probability
        return torch.where(is_kept, hidden / (1 - probability), 0)
    if probability == 0:
        return hidden
    if hidden.is_cpu and hidden.numel() >= MIN_NUMPY_DROPOUT_SIZE and probability < 0.99:
        return hidden * _sample_dropout_mask(hidden.numel(), probability).view_as(hidden).to(hidden)
    return functional.dropout(hidden, probability)


def _sample_dropout_mask(size: int, probability: float) -> Tensor:
    """Use 16 random bits for an element, which is several times faster than torch on the CPU.

    torch's generator provides the seed, so its state alone determines the mask.
    """
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    values = generator.random_raw(-(-size // 4)).view(np.uint16)[:size]
    threshold = round(probability * 2**16)
    return torch.from_numpy((values >= threshold) * np.float32(2**16 / (2**16 - threshold)))


def apply_activation(hidden: Tensor, activation: Activation, probability: Probability) -> Tensor:
    return apply_dropout(activation(hidden), probability)


def add_and_normalize(
    output: Tensor,
    residual: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    eps: float,
    probability: Probability,
) -> tuple[Tensor, Tensor]:
    """Return `residual` plus `output` after dropout, and the layer norm of that sum."""
    residual = residual + apply_dropout(output, probability)
    return residual, functional.layer_norm(residual, norm_weight.shape, norm_weight, norm_bias, eps)


def compile_function(function: Function, token_argument_count: int) -> Function:
    """Compile `function` once for all token counts.

    Its first `token_argument_count` arguments are tensors whose first dimension is the tokens.
    """
    compiled = torch.compile(function, fullgraph=True)

    def call_compiled(*arguments: Any) -> Any:
        for tensor in arguments[:token_argument_count]:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return compiled(*arguments)

    return cast(Function, call_compiled)
