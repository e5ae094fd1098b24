# @package _global_
common:
  cpu: true

dataset:
  max_tokens: 2048
  required_batch_size_multiple: 1

distributed_training:
  distributed_world_size: 1
  distributed_backend: gloo
