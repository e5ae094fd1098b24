# @package _global_
# One GPU.
common:
  fp16: true
  fp16_init_scale: 16

dataset:
  max_tokens: 8192
  required_batch_size_multiple: 8  # for tensor cores

distributed_training:
  distributed_world_size: 1
