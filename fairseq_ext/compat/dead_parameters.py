"""Each encoder layer has eight spare parameters for a fast path that today's torch refuses.

They get no gradient, which breaks DDP. They stay trainable in name, so that optimizer states
keep the layout that stock checkpoints have.
"""

from typing import Any

from .registry import after_import

DEAD = [
    f"{layer}_{kind}"
    for layer in ("in_proj", "out_proj", "fc1", "fc2")
    for kind in ("weight", "bias")
]


@after_import("fairseq.modules.transformer_layer")
def never_take_the_fast_path(layers: Any) -> None:
    layer_class = layers.TransformerEncoderLayerBase
    load = layer_class._load_from_state_dict

    def load_from_state_dict(layer: Any, *args: Any, **kwargs: Any) -> None:
        load(layer, *args, **kwargs)
        layer.can_use_fastpath = False
        # Loading fills them with copies. Zeros make a resumed model equal an unbroken one.
        for name, parameter in layer.named_parameters(recurse=False):
            if name in DEAD:
                parameter.detach().zero_()

    layer_class._load_from_state_dict = load_from_state_dict


@after_import("fairseq.models.distributed_fairseq_model")
def hide_from_ddp(wrapping: Any) -> None:
    wrap = wrapping.DistributedDataParallel

    def wrap_live_parameters(module: Any, **options: Any) -> Any:
        module._ddp_params_and_buffers_to_ignore = [
            *getattr(module, "_ddp_params_and_buffers_to_ignore", []),
            *(
                f"{path}.{name}"
                for path, layer in module.named_modules()
                if hasattr(layer, "load_to_BT")
                for name in DEAD
            ),
        ]
        return wrap(module, **options)

    wrapping.DistributedDataParallel = wrap_live_parameters
