# @package _group_
# 3+3 layers of width 128, which one CPU core can train.
_name: transformer
encoder_layers: 3
decoder_layers: 3
encoder_embed_dim: 128
encoder_ffn_embed_dim: 256
encoder_attention_heads: 4
decoder_attention_heads: 4
dropout: 0.1
share_all_embeddings: true
encoder_normalize_before: true
decoder_normalize_before: true
