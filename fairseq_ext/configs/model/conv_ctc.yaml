# @package _group_
# Dilated residual convolutions over frames of features.
_name: conv_ctc
conv_layers: 5
conv_dim: 128
conv_kernel: 5
dropout: 0.1
feature_dropout: 0.1
