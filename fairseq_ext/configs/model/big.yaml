# @package _group_
# 6+6 layers of width 1024.
_name: transformer_vaswani_wmt_en_de_big
dropout: 0.3
share_all_embeddings: true
encoder_normalize_before: true
decoder_normalize_before: true
