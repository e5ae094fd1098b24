"""Compares the packed step with fairseq's on one small batch, before the first update."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from fairseq import utils
from torch import Tensor

from fairseq_ext.data.base import Batch
from fairseq_ext.training.step import PackedStep

# The largest relative errors of the loss and of the gradient that count as rounding.
TOLERANCES = {
    torch.float32: (1e-3, 1e-2),
    torch.float16: (1e-2, 5e-2),
    torch.bfloat16: (3e-2, 2e-1),
}
# For each length group, the source and target length of each row.
ROW_LENGTHS = ([(11, 9), (9, 12), (8, 7)], [(4, 3), (2, 5)])


def find_step_mismatch(step: PackedStep, warm_up_tokens: int = 0) -> str | None:
    """Describe how the loss or gradient differs from fairseq's, or return None if both agree.

    The comparison runs without dropout. A pass with dropout precedes it, on about
    `warm_up_tokens` tokens, because the compiler tunes kernels for the first size that it sees.
    Weights, gradients and random state are left unchanged.
    """
    groups = _generate_groups(step)
    parameters = list(step.flat.parameters.values())
    with _preserve_state(step):
        repeat_count = max(warm_up_tokens // sum(group["ntokens"] for group in groups), 1)
        step.accumulate_gradients(step.pack_groups(groups * repeat_count), loss_scale=0.0)
        step.flat.zero_gradients()
        step.model.eval()
        step.transformer.is_stochastic = False
        loss = float(step.accumulate_gradients(step.pack_groups(groups), loss_scale=1.0)[0])
        if step.flat.weights.is_cuda:
            groups = utils.move_to_cuda(groups)
        expected_loss = torch.stack(
            [step.criterion(step.model, group)[0] for group in groups]
        ).sum()
        expected_gradients = torch.autograd.grad(expected_loss, parameters, allow_unused=True)
        gradient_norm = step.flat.gradients.norm(dtype=torch.float32)
        for parameter, gradient in zip(parameters, expected_gradients):
            if gradient is not None:
                step.flat.view_parameter(step.flat.gradients, parameter).sub_(gradient)
        difference_norm = step.flat.gradients.norm(dtype=torch.float32)

    errors = {
        "loss": _compute_relative_error(
            (expected_loss.detach() - loss).abs(), expected_loss.detach()
        ),
        "gradient": _compute_relative_error(difference_norm, gradient_norm),
    }
    for (name, error), tolerance in zip(errors.items(), TOLERANCES[step.flat.weights.dtype]):
        if not error <= tolerance:  # also true of NaN
            return f"its {name} has a relative error of {error:.2g} (tolerance {tolerance})"
    return None


def _compute_relative_error(difference: Tensor, magnitude: Tensor) -> float:
    return float(difference / magnitude.clamp(min=1e-12))


@contextmanager
def _preserve_state(step: PackedStep) -> Iterator[None]:
    weights = step.flat.weights
    was_training = step.model.training
    try:
        with torch.random.fork_rng(devices=[weights.device] if weights.is_cuda else []):
            yield
    finally:
        step.transformer.is_stochastic = True
        step.model.train(was_training)
        step.flat.zero_gradients()


def _generate_groups(step: PackedStep) -> list[Batch]:
    """Return random rows, so that the check reads no data and calls no hook of the task."""
    generator = torch.Generator().manual_seed(0)
    source_stack, target_stack = step.transformer.stacks[0], step.transformer.stacks[-1]
    pad_index = step.criterion.padding_idx

    def generate_tokens(lengths: Tensor, vocabulary_size: int) -> Tensor:
        shape = (len(lengths), int(lengths.max()))
        tokens = torch.randint(pad_index + 1, vocabulary_size, shape, generator=generator)
        return tokens.masked_fill(torch.arange(shape[1]) >= lengths.unsqueeze(1), pad_index)

    groups = []
    for row_lengths in ROW_LENGTHS:
        source_lengths, target_lengths = torch.tensor(row_lengths).T
        source_lengths = source_lengths.clamp(max=source_stack.max_length)
        target_lengths = target_lengths.clamp(max=target_stack.max_length)
        net_input = {
            "src_tokens": generate_tokens(source_lengths, len(source_stack.token_embedding)),
            "src_lengths": source_lengths,
        }
        # For a language model, this replaces `src_tokens`.
        net_input[step.input_keys[-1]] = generate_tokens(
            target_lengths, len(target_stack.token_embedding)
        )
        target = generate_tokens(target_lengths, len(step.transformer.output_weight))
        groups.append(
            {"net_input": net_input, "target": target, "ntokens": int(target_lengths.sum())}
        )
    return groups
