"""fairseq's Adam update as one fused kernel over flat buffers."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from fairseq.optim import FP16Optimizer
from fairseq.optim.adam import Adam, FairseqAdam
from torch import Tensor

from fairseq_ext.sampling.arrays import run_starts
from fairseq_ext.training.flat_parameters import ALIGNMENT, FlatParameters
from fairseq_ext.training.master_weights import locate_masters
from fairseq_ext.training.packed_optimizer import GradientReduction, PackedOptimizer

MOMENT_NAMES = ("exp_avg", "exp_avg_sq")
# Older versions of torch's fused kernel index a tensor with 32-bit integers.
MAX_SPAN_SIZE = 2**30


def supports_flat_adam(optimizer: Any) -> bool:
    """Return whether `optimizer` is fairseq's own Adam, in float32 or with float32 masters."""
    if type(optimizer) is FP16Optimizer:
        optimizer = optimizer.fp32_optimizer
    return type(optimizer) is FairseqAdam and type(optimizer.optimizer) is Adam


class FlatAdam(PackedOptimizer):
    """Moves the masters and moments out of the wrapped optimizer, into flat buffers.

    The wrapped optimizer keeps the learning rate, the other hyperparameters and the loss scaler.
    `state_dict` returns fairseq's layout. `flat` must have float32 gradients.
    """

    def __init__(
        self, wrapped: Any, flat: FlatParameters, reduction: GradientReduction | None
    ) -> None:
        super().__init__(wrapped, flat, reduction)
        self._has_masters = isinstance(wrapped, FP16Optimizer)
        self._locations = locate_masters(wrapped)
        self._master_shapes = {master: master.shape for master in wrapped.params}
        self._masters = self._move_masters() if self._has_masters else flat.weights
        self._step_counts = np.zeros(len(flat.leaves), dtype=np.int64)
        states = wrapped.optimizer.state
        for parameter, index in flat.entry_indices.items():
            state = states.get(self._locations[parameter].master, {})
            self._step_counts[index] = state.get("step", 0)
        self._moments = [self._move_moment(name) for name in MOMENT_NAMES]
        states.clear()

        self._gradient_factor = 1.0  # applied inside the update
        self._gradient_divisor = torch.ones((), device=flat.weights.device)
        # With this step count, torch's bias corrections are 1, and `step` applies fairseq's.
        self._saturated_step_count = torch.full((), 1e12, device=flat.weights.device)

    def _move_masters(self) -> Tensor:
        for master in self._master_shapes:
            master.grad = None
        masters = torch.zeros_like(self.flat.gradients)
        for parameter in self.flat.entry_indices:
            location = self._locations[parameter]
            self.flat.view_parameter(masters, parameter).copy_(location.view_in(location.master))
        for master in self._master_shapes:
            master.data = master.new_empty(0)
        return masters

    def _move_moment(self, name: str) -> Tensor:
        states = self.wrapped.optimizer.state
        stored = {master: state.pop(name) for master, state in states.items() if name in state}
        moment = torch.zeros_like(self.flat.gradients)
        for parameter in self.flat.entry_indices:
            location = self._locations[parameter]
            if location.master in stored:
                part = location.view_in(stored[location.master])
                self.flat.view_parameter(moment, parameter).copy_(part)
        return moment

    def _export_buffer(self, buffer: Tensor) -> dict[Tensor, Tensor]:
        """Return `buffer` on the CPU as a tensor for each master. Dead parameters are zero."""
        tensors: dict[Tensor, Tensor] = {}
        for parameter in self.flat.entry_indices:
            location = self._locations[parameter]
            if location.master not in tensors:
                tensors[location.master] = torch.zeros(self._master_shapes[location.master])
            part = self.flat.view_parameter(buffer, parameter)
            location.view_in(tensors[location.master]).copy_(part)
        return tensors

    def state_dict(self) -> dict[str, Any]:
        step_counts = {
            self._locations[parameter].master: int(self._step_counts[index])
            for parameter, index in self.flat.entry_indices.items()
        }
        moments = dict(zip(MOMENT_NAMES, map(self._export_buffer, self._moments)))
        states = {
            index: {
                "step": step_counts[master],
                **{name: moments[name][master] for name in moments},
            }
            for index, master in enumerate(self._master_shapes)
            if step_counts.get(master)
        }
        return {**self.wrapped.state_dict(), "state": states}

    def load_state_dict(self, state_dict: dict[str, Any], optimizer_overrides: Any = None) -> None:
        FlatAdam.__init__(self, self._load_wrapped(state_dict), self.flat, self._reduction)
        for group in self.wrapped.param_groups:
            group.update(optimizer_overrides or {})

    def unwrap(self) -> Any:
        return self._load_wrapped(self.state_dict())

    def _load_wrapped(self, state_dict: dict[str, Any]) -> Any:
        if self._has_masters:
            values = self._export_buffer(self._masters)
            for master, shape in self._master_shapes.items():
                master.data = values.get(master, torch.zeros(shape)).to(master.device)
                master.grad = torch.zeros_like(master)
        self.wrapped.load_state_dict(state_dict)
        return self.wrapped

    def view_master_weights(self) -> Mapping[str, Tensor]:
        if not self._has_masters:
            return {}
        return {
            name: self.flat.view_parameter(self._masters, parameter)
            for name, parameter in self.flat.parameters.items()
        }

    def zero_grad(self) -> None:
        if self.has_parameter_gradients:
            self.flat.collect_parameter_gradients()
        self.flat.zero_gradients()
        self._gradient_factor = 1 / self.get_loss_scale()

    def all_reduce_grads(self, module: Any) -> None:
        self._reduce_gradients()

    def multiply_grads(self, factor: float | Tensor) -> None:
        self._gradient_factor *= float(factor)

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        """Return the norm on the CPU. This is the only host synchronization of an update."""
        # Two levels, because one float32 sum over all parameters is inaccurate on the CPU.
        partial_norms = torch.linalg.vector_norm(self.flat.gradients.view(-1, ALIGNMENT), dim=1)
        norm = self._gradient_factor * float(partial_norms.square_().sum().sqrt_())
        if (scaler := getattr(self.wrapped, "scaler", None)) is not None:
            scaler.check_overflow(norm)
        if max_norm > 0 and math.isfinite(norm):
            self._gradient_factor *= min(max_norm / (norm + 1e-6), 1)
        return torch.tensor(norm)

    def step(self, closure: Any = None, groups: Any = None) -> None:
        options = self.wrapped.param_groups[0]
        beta1, beta2 = options["betas"]
        self._gradient_divisor.fill_(1 / self._gradient_factor)
        # A parameter that was frozen during training shares a span with others, so it is restored.
        frozen_masters = [
            self.flat.view_parameter(self._masters, parameter)
            for parameter in self.flat.entry_indices
            if not parameter.requires_grad
        ]
        frozen_values = [master.clone() for master in frozen_masters]
        for span, step_count in self._advance_step_counts():
            correction = math.sqrt(1 - beta2**step_count) / (1 - beta1**step_count)
            torch._fused_adamw_(
                [self._masters[span]],
                [self.flat.gradients[span]],
                [self._moments[0][span]],
                [self._moments[1][span]],
                [],
                [self._saturated_step_count],
                lr=options["lr"] * correction,
                beta1=beta1,
                beta2=beta2,
                weight_decay=options["weight_decay"] / correction,
                eps=options["eps"],
                amsgrad=False,
                maximize=False,
                grad_scale=self._gradient_divisor,
            )
        for master, value in zip(frozen_masters, frozen_values):
            master.copy_(value)
        if self._has_masters:
            self.flat.weights.copy_(self._masters)
        if (scaler := getattr(self.wrapped, "scaler", None)) is not None:
            scaler.update()

    def _advance_step_counts(self) -> Iterator[tuple[slice, int]]:
        """Yield the spans of the buffers to update, each with its new step count.

        In float32, fairseq skips the layers that LayerDrop left without a gradient. In half
        precision it updates them with a zero gradient.
        """
        is_updated = self.flat.has_gradient | self._has_masters
        self._step_counts += is_updated
        step_counts = self._step_counts * is_updated
        bounds = self.flat.entry_bounds
        for first, stop in pairwise([*run_starts(step_counts).tolist(), len(step_counts)]):
            if step_count := int(step_counts[first]):
                for start in range(bounds[first], bounds[stop], MAX_SPAN_SIZE):
                    yield slice(start, min(start + MAX_SPAN_SIZE, bounds[stop])), step_count
