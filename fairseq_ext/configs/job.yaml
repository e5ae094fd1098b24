# @package _global_
# What all jobs share.
hydra:
  run:
    dir: .  # so that relative paths mean what they say
  output_subdir: null

common:
  user_dir: fairseq_ext
  log_format: simple
  log_interval: 100

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)

lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 4000

optimization:
  lr: [0.0005]
  max_update: 100000
  clip_norm: 1.0

checkpoint:
  keep_last_epochs: 5
