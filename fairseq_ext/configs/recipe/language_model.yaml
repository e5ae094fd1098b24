# @package _global_
criterion:
  _name: cross_entropy

optimizer:
  weight_decay: 0.01
