"""Gives a fairseq optimizer the gradients of the packed step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fairseq_ext.training.flat_parameters import FlatParameters
from fairseq_ext.training.master_weights import view_master_weights


@dataclass(frozen=True, kw_only=True)
class GradientReduction:
    """How the ranks average gradients. The packed step does not run DDP's own hooks."""

    process_group: Any
    dtype: torch.dtype
    # Whether a rank must learn which layers the others ran, under LayerDrop.
    merges_gradient_flags: bool


class PackedOptimizer:
    """Wraps a fairseq optimizer, which keeps its own update and reads gradients from `.grad`.

    Args:
        wrapped: The optimizer that fairseq built. Other attributes are delegated to it.
        flat: The parameters and the accumulated gradients.
        reduction: None on a single rank.
    """

    def __init__(
        self, wrapped: Any, flat: FlatParameters, reduction: GradientReduction | None
    ) -> None:
        self.wrapped = wrapped
        self.flat = flat
        self.has_parameter_gradients = False  # set after a batch that ran through `backward`
        self._reduction = reduction

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)

    def get_loss_scale(self) -> float:
        scaler = getattr(self.wrapped, "scaler", None)
        return 1.0 if scaler is None else float(scaler.loss_scale)

    def view_master_weights(self) -> Mapping[str, Tensor]:
        return view_master_weights(self.wrapped, self.flat.parameters)

    def unwrap(self) -> Any:
        """Return fairseq's optimizer with the current state. This object is then unusable."""
        return self.wrapped

    def backward(self, loss: Tensor) -> None:
        self.wrapped.backward(loss)
        self.has_parameter_gradients = True

    def zero_grad(self) -> None:
        self.wrapped.zero_grad()
        self.flat.zero_gradients()

    def all_reduce_grads(self, module: Any) -> None:
        self._reduce_gradients()
        for parameter, index in self.flat.entry_indices.items():
            if self.flat.has_gradient[index] and parameter.requires_grad:
                parameter.grad = self.flat.view_parameter(self.flat.gradients, parameter)
        self.wrapped._needs_sync = True  # FP16Optimizer then copies them to its masters

    def _reduce_gradients(self) -> None:
        if self.has_parameter_gradients:
            self.flat.collect_parameter_gradients()
            self.has_parameter_gradients = False
        if self._reduction is None:
            return
        self.flat.average_gradients(self._reduction.process_group, self._reduction.dtype)
        if self._reduction.merges_gradient_flags:
            self.flat.merge_gradient_flags(self._reduction.process_group)
        else:
            self.flat.has_gradient[:] = True
