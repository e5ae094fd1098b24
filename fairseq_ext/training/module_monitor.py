"""Detects changes to a model or a criterion that the packed step would not follow."""

from itertools import chain

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from fairseq_ext.models.transformer.architecture import find_replaced_methods
from fairseq_ext.training.flat_parameters import find_trainable_parameters

HOOK_ATTRIBUTES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# The plain attributes of modules that the packed transformer reads only once.
CAPTURED_ATTRIBUTES = ("activation_fn", "embed_scale", "normalize_before")


class ModuleMonitor:
    """Runs before every batch, so it iterates over live dictionary views and not over modules."""

    def __init__(self, model: nn.Module, criterion: nn.Module) -> None:
        self._modules = [*model.modules(), *criterion.modules()]
        self._hook_tables = [
            *(getattr(module, name) for module in self._modules for name in HOOK_ATTRIBUTES),
            *(getattr(torch_module, f"_global{name}") for name in HOOK_ATTRIBUTES),
        ]
        self._trainable_parameters = list(find_trainable_parameters(model).values())
        self._frozen_parameters = [
            parameter for parameter in model.parameters() if not parameter.requires_grad
        ]
        self._attribute_tables = [vars(module) for module in self._modules]
        self._captured_attributes = [
            (table, name)
            for table in self._attribute_tables
            for name in CAPTURED_ATTRIBUTES
            if name in table
        ]
        self._member_views = [
            table.values()
            for module in self._modules
            for table in (module._modules, module._parameters)
            if table
        ]
        self._attribute_count = sum(map(len, self._attribute_tables))
        self._structure = self._describe_structure()

    def _describe_structure(self) -> list[object]:
        return [
            *map(type, self._modules),
            *map(id, chain.from_iterable(self._member_views)),
            *map(Tensor.data_ptr, self._frozen_parameters),
            *(table[name] for table, name in self._captured_attributes),
        ]

    def has_hooks(self) -> bool:
        return any(self._hook_tables) or any(
            parameter._backward_hooks or parameter._post_accumulate_grad_hooks
            for parameter in self._trainable_parameters
        )

    def find_change(self) -> str | None:
        """Describe a change that only fairseq's forward and backward passes would honour."""
        if self.has_hooks():
            return "a module or a parameter has a hook"
        if self._describe_structure() != self._structure:
            return "a module, a parameter or an attribute was replaced during training"
        if (attribute_count := sum(map(len, self._attribute_tables))) != self._attribute_count:
            if any(map(find_replaced_methods, self._modules)):
                return "a method was replaced during training"
            self._attribute_count = attribute_count
        if not all(parameter.requires_grad for parameter in self._trainable_parameters):
            return "a parameter was frozen during training"
        return None
