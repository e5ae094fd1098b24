# @package _global_
criterion:
  _name: ctc
  zero_infinity: true
  post_process: letter  # `|` ends a word; use none if labels are words

optimization:
  lr: [0.002]

lr_scheduler:
  warmup_updates: 200

checkpoint:
  best_checkpoint_metric: wer
