"""Converts a standard transformer to CTranslate2's format."""

from pathlib import Path
from typing import Any

import torch
from ctranslate2.converters import fairseq as from_fairseq
from ctranslate2.specs import Activation, TransformerSpec
from fairseq.models import transformer
from fairseq.modules import transformer_layer

from fairseq_ext.decoding.detokenizing import END, START, UNKNOWN
from fairseq_ext.errors import flag, raise_all
from fairseq_ext.mix.description import Description
from fairseq_ext.translating.fairseq_engine import load_models
from fairseq_ext.translating.options import ModelFiles

ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_accurate": Activation.GELUTanh,
    "gelu_fast": Activation.GELUTanh,
    "swish": Activation.SWISH,
}
UNSUPPORTED_OPTIONS = (
    "adaptive_softmax_cutoff",
    "base_layers",
    "cross_self_attention",
    "no_cross_attention",
    "no_decoder_final_norm",
    "no_token_positional_embeddings",
    "scale_attn",
    "scale_fc",
    "scale_heads",
    "scale_resids",
)
STANDARD_MODULES = (
    transformer.TransformerEncoder,
    transformer.TransformerEncoderBase,
    transformer.TransformerDecoder,
    transformer.TransformerDecoderBase,
    transformer_layer.TransformerEncoderLayerBase,
    transformer_layer.TransformerDecoderLayerBase,
)
HEADING = "the engine ctranslate2 cannot run this model; use the engine fairseq"


def convert(files: ModelFiles, folder: Path) -> Description:
    """Its tokens are ids written out, so that no symbol needs escaping."""
    _, (model,), description = load_models(files)
    parts = [getattr(model, name, model) for name in ("encoder", "decoder")]
    parts += [layer for part in parts for layer in getattr(part, "layers", ())]
    strange = (type(part).__name__ for part in parts if type(part) not in STANDARD_MODULES)
    raise_all((f"{name} is no part of a standard transformer" for name in strange), HEADING)
    args = model.args
    raise_all(_unsupported(args, description), HEADING)

    spec = TransformerSpec.from_config(
        (len(model.encoder.layers), len(model.decoder.layers)),
        args.encoder_attention_heads,
        pre_norm=args.encoder_normalize_before,
        activation=ACTIVATIONS[args.activation_fn],
        layernorm_embedding=args.layernorm_embedding,
    )
    with torch.no_grad():
        model.requires_grad_(False)
        from_fairseq.set_transformer_encoder(spec.encoder, model.encoder)
        from_fairseq.set_transformer_decoder(spec.decoder, model.decoder)
    spec.register_source_vocabulary(list(map(str, range(len(model.encoder.dictionary)))))
    spec.register_target_vocabulary(list(map(str, range(len(model.decoder.dictionary)))))
    config = spec.config
    config.bos_token, config.eos_token, config.unk_token = str(START), str(END), str(UNKNOWN)
    config.decoder_start_token = None  # each request begins with its own
    spec.validate()
    spec.optimize()
    spec.save(str(folder))
    return description


def _unsupported(args: Any, description: Description) -> list[str]:
    def differ(*names: str) -> dict[str, bool]:
        values = {getattr(args, name) for name in names}
        return {f"{' and '.join(map(flag, names))} differ": len(values) > 1}

    faults = {
        **{flag(name): getattr(args, name, None) for name in UNSUPPORTED_OPTIONS},
        **differ("encoder_normalize_before", "decoder_normalize_before"),
        **differ("encoder_attention_heads", "decoder_attention_heads"),
        **differ(
            "encoder_embed_dim", "decoder_embed_dim", "decoder_input_dim", "decoder_output_dim"
        ),
        f"--activation-fn {args.activation_fn}": args.activation_fn not in ACTIVATIONS,
        "--enable-lang-ids": description.tokens.language_ids,
    }
    return [fault for fault, present in faults.items() if present]
