"""The float32 master weights and the loss scaler's counters, which fairseq does not save."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from fairseq.optim import FP16Optimizer
from torch import Tensor

from fairseq_ext.errors import InputError

# The key in a checkpoint's `extra_state`.
STATE_KEY = "fairseq_ext_mixed_precision"
FORMAT = 1
# Stored keys, and the attributes of fairseq's DynamicLossScaler that they hold.
SCALER_COUNTERS = {
    "iteration": "_iter",
    "last_overflow_iteration": "_last_overflow_iter",
    "last_rescale_iteration": "_last_rescale_iter",
    "overflows_since_rescale": "_overflows_since_rescale",
}


class MasterLocation(NamedTuple):
    """Where the tensor that an optimizer updates holds one model parameter."""

    master: Tensor
    offset: int
    shape: torch.Size

    def view_in(self, tensor: Tensor) -> Tensor:
        """Return the parameter's part of `tensor`, which has the shape of `master`."""
        return tensor.detach().view(-1).narrow(0, self.offset, self.shape.numel()).view(self.shape)


def locate_masters(optimizer: Any) -> dict[Tensor, MasterLocation]:
    """Map each model parameter of a fairseq optimizer to its master, which may be itself."""
    if not isinstance(optimizer, FP16Optimizer):
        return {
            parameter: MasterLocation(parameter, 0, parameter.shape)
            for parameter in optimizer.params
        }
    if not optimizer.has_flat_params:
        return {
            parameter: MasterLocation(master, 0, parameter.shape)
            for parameter, master in zip(optimizer.fp16_params, optimizer.fp32_params)
        }
    (flat_master,) = optimizer.fp32_params.values()
    locations = {}
    offset = 0
    for parameter in optimizer.fp16_params:
        locations[parameter] = MasterLocation(flat_master, offset, parameter.shape)
        offset += parameter.numel()
    return locations


def view_master_weights(optimizer: Any, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the float32 copy of each of `parameters` in a fairseq optimizer, if it has any."""
    if not isinstance(optimizer, FP16Optimizer):
        return {}
    locations = locate_masters(optimizer)
    return {
        name: locations[parameter].view_in(locations[parameter].master)
        for name, parameter in parameters.items()
        if parameter in locations
    }


def serialize_state(master_weights: Mapping[str, Tensor], scaler: Any) -> dict[str, Any] | None:
    """Return the value for `STATE_KEY`, or None if the run is not in half precision."""
    counters = {
        key: getattr(scaler, attribute)
        for key, attribute in SCALER_COUNTERS.items()
        if hasattr(scaler, attribute)
    }
    if not master_weights and not counters:
        return None
    return {
        "format": FORMAT,
        "master_weights": {
            name: weight.to("cpu", copy=True) for name, weight in master_weights.items()
        },
        "loss_scaler": counters,
    }


def restore_state(
    state: Mapping[str, Any], optimizer: Any, parameters: Mapping[str, Tensor]
) -> None:
    """Load a value from `serialize_state` into a fairseq optimizer of the loaded `parameters`."""
    if state["format"] > FORMAT:
        raise InputError(
            f"the checkpoint's master weights have format {state['format']}, and this release "
            f"reads up to {FORMAT}; upgrade fairseq-ext, or pass --reset-optimizer"
        )
    for name, master in view_master_weights(optimizer, parameters).items():
        stored = state["master_weights"].get(name)
        if stored is not None and stored.shape == master.shape:
            # A weight that was edited in the checkpoint, as by averaging, keeps its edited value.
            stored = stored.to(master.device)
            is_unedited = stored.to(parameters[name].dtype) == parameters[name]
            master.copy_(torch.where(is_unedited, stored, master))
    scaler = getattr(optimizer, "scaler", None)
    for key, value in state["loss_scaler"].items():
        if hasattr(scaler, SCALER_COUNTERS[key]):
            setattr(scaler, SCALER_COUNTERS[key], value)
