"""The output layer and the label-smoothed loss, computed in chunks together with gradients."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_ext.models.transformer.kernels import compile_function

# A chunk has about this many logits: on the CPU, few enough to stay in the cache.
CPU_CHUNK_LOGITS = 2**21
GPU_CHUNK_LOGITS = 2**27
MIN_CHUNK_TOKENS = 256
# Tensor cores need an aligned vocabulary size, which language tokens usually prevent.
GPU_VOCABULARY_MULTIPLE = 64
CPU_VOCABULARY_MULTIPLE = 1
# The entries of a statistics tensor, by the keys that fairseq's criteria log.
STATISTIC_NAMES = ("loss", "nll_loss", "n_correct", "total")


class LossResult(NamedTuple):
    statistics: Tensor  # see STATISTIC_NAMES; not multiplied by the loss scale
    feature_gradient: Tensor
    weight_gradient: Tensor | None  # None if the output weight is frozen


class ChunkedLoss:
    """Equals `cross_entropy` or `label_smoothed_cross_entropy`, with bounded memory for logits."""

    def __init__(self, criterion: Any, is_compiled: bool) -> None:
        self._criterion = criterion
        self._compute_logit_gradient = _compute_logit_gradient
        if is_compiled:
            self._compute_logit_gradient = compile_function(_compute_logit_gradient, 2)

    @property
    def smoothing(self) -> float:
        return getattr(self._criterion, "eps", 0.0)

    @property
    def ignored_prefix_size(self) -> int:
        return getattr(self._criterion, "ignore_prefix_size", 0)

    @property
    def reports_accuracy(self) -> bool:
        return getattr(self._criterion, "report_accuracy", False)

    @torch.no_grad()
    def compute_gradients(
        self, features: Tensor, weight: Tensor, labels: Tensor, loss_scale: Tensor
    ) -> LossResult:
        """Return the loss of `features @ weight.T`, and the gradients of `loss_scale` times it.

        The scale is applied in float32, before small gradients could underflow in float16.
        """
        vocabulary_size = len(weight)
        needs_weight_gradient = weight.requires_grad
        multiple = CPU_VOCABULARY_MULTIPLE if weight.is_cpu else GPU_VOCABULARY_MULTIPLE
        if vocabulary_size % multiple:
            weight = functional.pad(weight, (0, 0, 0, -vocabulary_size % multiple))
        # fairseq's target distribution gives `smoothing_probability` to every symbol, and
        # `label_weight` more to the label.
        smoothing_probability = self.smoothing / (vocabulary_size - 1)
        label_weight = 1 - self.smoothing - smoothing_probability
        has_loss = labels != self._criterion.padding_idx
        token_scales = (has_loss * loss_scale).unsqueeze(1)

        feature_gradient = torch.empty_like(features)
        weight_gradient = None
        chunk_statistics = []
        chunk_size = _choose_chunk_size(len(features), weight)
        for start in range(0, len(features), chunk_size):
            tokens = slice(start, start + chunk_size)
            chunk_labels = labels[tokens, None]
            logits = features[tokens] @ weight.T
            label_logits = logits.gather(1, chunk_labels)
            is_correct = torch.zeros_like(label_logits)
            if self.reports_accuracy:
                is_correct = logits[:, :vocabulary_size].argmax(1, keepdim=True) == chunk_labels
            logit_gradient, normalizers, logit_sums = self._compute_logit_gradient(
                logits, token_scales[tokens], vocabulary_size, smoothing_probability
            )
            nll_losses = normalizers - label_logits
            label_gradient = (
                (-nll_losses).exp() - (smoothing_probability + label_weight)
            ) * token_scales[tokens]
            logit_gradient.scatter_(1, chunk_labels, label_gradient.to(logit_gradient.dtype))

            torch.mm(logit_gradient, weight, out=feature_gradient[tokens])
            if weight_gradient is not None:
                weight_gradient.addmm_(logit_gradient.T, features[tokens])
            elif needs_weight_gradient:
                weight_gradient = logit_gradient.T @ features[tokens]
            losses = label_weight * nll_losses + smoothing_probability * (
                vocabulary_size * normalizers - logit_sums
            )
            columns = [losses, nll_losses, is_correct, torch.ones_like(losses)]
            chunk_statistics.append(torch.cat(columns, dim=1))
            del logits, logit_gradient  # before the next chunk allocates its own

        return LossResult(
            statistics=(torch.cat(chunk_statistics) * has_loss.unsqueeze(1)).sum(0),
            feature_gradient=feature_gradient,
            weight_gradient=None if weight_gradient is None else weight_gradient[:vocabulary_size],
        )


def _choose_chunk_size(token_count: int, weight: Tensor) -> int:
    """Return a token count that splits `token_count` into chunks of nearly equal size."""
    max_logits = CPU_CHUNK_LOGITS if weight.is_cpu else GPU_CHUNK_LOGITS
    chunk_count = -(-token_count // max(max_logits // len(weight), MIN_CHUNK_TOKENS))
    chunk_size = -(-token_count // chunk_count)
    return chunk_size + -chunk_size % 8


def _compute_logit_gradient(
    logits: Tensor, token_scales: Tensor, vocabulary_size: int, smoothing_probability: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradient of `logits` at all but the label, and each row's log-sum-exp and sum.

    The gradient is `(softmax(logits) - smoothing_probability) * token_scales`.
    Columns past `vocabulary_size` are zero in `logits` and in the result, which may overwrite it.
    """
    valid_logits = logits[:, :vocabulary_size]
    max_logits = valid_logits.amax(1, keepdim=True)
    logit_sums = valid_logits.sum(1, keepdim=True, dtype=torch.float32)
    is_compiling = torch.compiler.is_compiling()
    if logits.is_cpu and logits.dtype == torch.float32 and not is_compiling:
        probabilities = torch.softmax(valid_logits, 1, out=valid_logits)  # stays in the cache
    else:
        probabilities = valid_logits.softmax(1, dtype=torch.float32)
    # The largest probability is at least 1 / vocabulary_size, so its logarithm is accurate.
    normalizers = max_logits - probabilities.amax(1, keepdim=True).log()
    if is_compiling:
        gradient = ((probabilities - smoothing_probability) * token_scales).to(logits.dtype)
        logits = functional.pad(gradient, (0, logits.shape[1] - vocabulary_size))
    else:
        torch.mul(probabilities.sub_(smoothing_probability), token_scales, out=valid_logits)
    return logits, normalizers, logit_sums
