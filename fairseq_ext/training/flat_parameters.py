"""A model's trainable parameters as views of one buffer, and their gradients in another."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_ext.compat.dead_parameters import DEAD
from fairseq_ext.models.transformer.parameters import find_fusable_parameters

# In elements. Every entry starts at a multiple, which keeps matrix products aligned.
ALIGNMENT = 128


def find_trainable_parameters(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters that can receive a gradient, by name."""
    return {
        name: parameter
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and name.rpartition(".")[2] not in DEAD
    }


class FlatParameters:
    """Moves the data of a model's trainable parameters into `weights`.

    An entry is one parameter, or several adjacent ones that the packed transformer reads as one
    tensor, such as the weights of queries, keys and values.

    Attributes:
        parameters: The trainable parameters, by name.
        leaves: For each entry, a view of `weights` to differentiate with respect to.
        entry_bounds: The offset of each entry in the buffers, and then their size.
        has_gradient: For each entry, whether it has received a gradient since `zero_gradients`.
    """

    def __init__(self, model: nn.Module, gradient_dtype: torch.dtype) -> None:
        self.parameters = find_trainable_parameters(model)
        entries = _group_entries(self.parameters.values(), find_fusable_parameters(model))
        self.entry_indices: dict[Tensor, int] = {}
        self._offsets: dict[Tensor, int] = {}
        self.entry_bounds = [0]
        for index, entry in enumerate(entries):
            offset = self.entry_bounds[-1]
            for parameter in entry:
                self.entry_indices[parameter] = index
                self._offsets[parameter] = offset
                offset += parameter.numel()
            self.entry_bounds.append(offset + -offset % ALIGNMENT)

        self.weights = entries[0][0].detach().new_zeros(self.entry_bounds[-1])
        self.attach_parameters()
        self.gradients = torch.zeros_like(self.weights, dtype=gradient_dtype)
        self.has_gradient = np.zeros(len(entries), dtype=bool)
        self.leaves = [self._view_leaf(entry) for entry in entries]
        self._gradient_views = [self._view_entry(self.gradients, entry) for entry in entries]
        self._fused_leaves = {
            tuple(map(id, entry)): leaf for entry, leaf in zip(entries, self.leaves)
        }
        self._leaf_indices = {leaf: index for index, leaf in enumerate(self.leaves)}

    def view_parameter(self, buffer: Tensor, parameter: Tensor) -> Tensor:
        """Return the part of `buffer`, which has the layout of `weights`, for `parameter`."""
        return self._view_entry(buffer, [parameter])

    def _view_entry(self, buffer: Tensor, entry: Sequence[Tensor]) -> Tensor:
        size = sum(parameter.numel() for parameter in entry)
        return buffer.narrow(0, self._offsets[entry[0]], size).view(-1, *entry[0].shape[1:])

    def _view_leaf(self, entry: Sequence[Tensor]) -> Tensor:
        return self._view_entry(self.weights, entry).detach().requires_grad_()

    def attach_parameters(self) -> None:
        """Make each parameter a view of `weights`, with its current values."""
        for parameter in self._offsets:
            parameter.data = self.view_parameter(self.weights, parameter).copy_(parameter.data)
        self._addresses = list(map(Tensor.data_ptr, self._offsets))

    def are_parameters_attached(self) -> bool:
        """Return False if other code has replaced the data of a parameter, as `to` does."""
        return self._addresses == list(map(Tensor.data_ptr, self._offsets))

    def find_leaves(self, parameters: Sequence[Tensor]) -> list[Tensor]:
        """Return tensors whose concatenation equals that of `parameters`."""
        if (leaf := self._fused_leaves.get(tuple(map(id, parameters)))) is not None:
            return [leaf]
        return [
            self._fused_leaves[id(parameter),] if parameter in self._offsets else parameter.detach()
            for parameter in parameters
        ]

    def zero_gradients(self) -> None:
        self.gradients.zero_()
        self.has_gradient[:] = False

    def add_gradients(self, leaves: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
        """Accumulate the gradient of each of `leaves`, which is None if it was not used."""
        indices = []
        present_gradients = []
        for leaf, gradient in zip(leaves, gradients):
            if gradient is not None:
                indices.append(self._leaf_indices[leaf])
                present_gradients.append(gradient)
        if indices:
            views = [self._gradient_views[index] for index in indices]
            torch._foreach_add_(views, present_gradients)
            self.has_gradient[indices] = True

    def collect_parameter_gradients(self) -> None:
        """Move the gradients that `Tensor.backward` left in `.grad` to `gradients`."""
        for parameter, index in self.entry_indices.items():
            if parameter.grad is not None:
                self.view_parameter(self.gradients, parameter).add_(parameter.grad)
                self.has_gradient[index] = True
                parameter.grad = None

    def average_gradients(self, process_group: Any, dtype: torch.dtype) -> None:
        """Average `gradients` over the ranks, and send them as `dtype`, as DDP would."""
        world_size = torch.distributed.get_world_size(process_group)
        communication_buffer = self.gradients.div_(world_size).to(dtype)
        torch.distributed.all_reduce(communication_buffer, group=process_group)
        self.gradients.copy_(communication_buffer)

    def merge_gradient_flags(self, process_group: Any) -> None:
        """Set `has_gradient` for the entries that have a gradient on any rank."""
        flags = torch.from_numpy(self.has_gradient).to(self.gradients.device, torch.int32)
        torch.distributed.all_reduce(flags, group=process_group)
        self.has_gradient[:] = flags.numpy(force=True) > 0


def _group_entries(
    parameters: Iterable[Tensor], fusable_lists: list[list[Tensor]]
) -> list[list[Tensor]]:
    """Fuse each list whose members are all trainable, and are shared with no other list."""
    entries = {parameter: [parameter] for parameter in parameters}
    use_counts = Counter(parameter for members in fusable_lists for parameter in members)
    for members in fusable_lists:
        if all(parameter in entries and use_counts[parameter] == 1 for parameter in members):
            entries[members[0]] = members
            for parameter in members[1:]:
                del entries[parameter]
    return list(entries.values())
