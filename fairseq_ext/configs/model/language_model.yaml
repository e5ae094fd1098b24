# @package _group_
# A decoder of 6 layers of width 512.
_name: transformer_lm
decoder_layers: 6
decoder_embed_dim: 512
decoder_input_dim: ${model.decoder_embed_dim}
decoder_output_dim: ${model.decoder_embed_dim}
decoder_ffn_embed_dim: 2048
decoder_attention_heads: 8
decoder_normalize_before: true
share_decoder_input_output_embed: true
dropout: 0.1
