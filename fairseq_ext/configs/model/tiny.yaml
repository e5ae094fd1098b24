# @package _group_
# 2+2 layers of width 64, to try things out.
_name: transformer_tiny
dropout: 0.1
share_all_embeddings: true
encoder_normalize_before: true
decoder_normalize_before: true
