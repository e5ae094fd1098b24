# @package _group_
# 6+6 layers of width 512.
_name: transformer
dropout: 0.1
share_all_embeddings: true
encoder_normalize_before: true
decoder_normalize_before: true
