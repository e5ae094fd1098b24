"""Decides whether the functional transformer computes the same function as a fairseq model."""

from collections.abc import Iterator
from typing import Any

from fairseq import modules
from fairseq.models import transformer
from fairseq.models.bart import BARTModel
from fairseq.models.transformer_lm import TransformerLanguageModel
from fairseq.modules import layer_norm, transformer_layer
from torch import nn

LIBRARY_PREFIXES = ("apex.", "fairseq.", "fairseq_ext.", "_fairseq_ext_compat.", "torch.")
MODEL_TYPES = (
    transformer.TransformerModel,
    transformer.TransformerModelBase,
    BARTModel,
    TransformerLanguageModel,
)
MODULE_TYPES = {
    *MODEL_TYPES,
    transformer.TransformerEncoder,
    transformer.TransformerEncoderBase,
    transformer.TransformerDecoder,
    transformer.TransformerDecoderBase,
    transformer_layer.TransformerEncoderLayer,
    transformer_layer.TransformerEncoderLayerBase,
    transformer_layer.TransformerDecoderLayer,
    transformer_layer.TransformerDecoderLayerBase,
    modules.FairseqDropout,
    modules.LayerDropModuleList,
    modules.LearnedPositionalEmbedding,
    modules.MultiheadAttention,
    modules.SinusoidalPositionalEmbedding,
    getattr(layer_norm, "FusedLayerNorm", nn.LayerNorm),  # defined if apex is installed
    nn.Embedding,
    nn.LayerNorm,
    nn.Linear,
    nn.ModuleDict,
    nn.ModuleList,
}
# Module attributes that are None, False or 0 in a standard transformer, and what sets them.
UNSUPPORTED_ATTRIBUTES = {
    "add_zero_attn": "zero attention",
    "attn_ln": "--scale-attn",
    "bias_k": "key and value biases",
    "c_attn": "--scale-heads",
    "cross_self_attention": "--cross-self-attention",
    "ffn_layernorm": "--scale-fc",
    "precheckpoint_forward": "--checkpoint-activations",
    "quant_noise": "--quant-noise-pq",
    "use_xformers": "xformers attention",
    "w_resid": "--scale-resids",
}


def get_stacks(model: Any) -> list[Any]:
    """Return the encoder, if `model` has one, and the decoder."""
    return [model.encoder, model.decoder] if hasattr(model, "encoder") else [model.decoder]


def find_unsupported_features(model: Any) -> Iterator[str]:
    """Yield a description of each feature of `model` that only its own `forward` implements."""
    if type(model) not in MODEL_TYPES:
        yield f"the model is a {type(model).__name__}"
        return
    for path, module in model.named_modules():
        if type(module) not in MODULE_TYPES:
            yield f"{path} is a {type(module).__name__}"
        for attribute, feature in UNSUPPORTED_ATTRIBUTES.items():
            value = getattr(module, attribute, None)
            if value is not None and not (isinstance(value, int | float) and value == 0):
                yield f"the model uses {feature}"
        for name in find_replaced_methods(module):
            yield f"{path or 'model'}.{name} is replaced"
    # Iterating over a LayerDropModuleList would skip layers, so `children` is used throughout.
    if hasattr(model, "encoder") and any(
        getattr(layer, "encoder_attn", None) is None for layer in model.decoder.layers.children()
    ):
        yield "the model uses --no-cross-attention"


def find_replaced_methods(module: nn.Module) -> list[str]:
    """Return the methods that `module` overrides on the instance, and a patched `forward`."""
    names = [
        name
        for name, value in vars(module).items()
        if callable(value) and callable(getattr(type(module), name, None))
    ]
    # A patch of the class may act only in training mode, which the startup check does not use.
    if type(module).__module__.startswith(LIBRARY_PREFIXES) and is_user_function(
        type(module).forward
    ):
        names.append("forward")
    return [name for name in names if "state_dict" not in name]


def is_user_function(function: Any) -> bool:
    """Return whether `function` is defined outside the libraries. Wrappers count too."""
    module_name = getattr(function, "__globals__", {}).get("__name__", "")
    return not module_name.startswith(LIBRARY_PREFIXES)
