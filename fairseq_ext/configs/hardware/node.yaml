# @package _global_
# All GPUs of one machine. fairseq starts the ranks.
common:
  fp16: true
  fp16_init_scale: 16

dataset:
  max_tokens: 8192
  required_batch_size_multiple: 8  # for tensor cores

distributed_training:
  ddp_backend: pytorch_ddp
  gradient_as_bucket_view: true
  bucket_cap_mb: 100
