# @package _group_
# For fine-tuning: the architecture is that of checkpoint.finetune_from_model.
_name: transformer
dropout: 0.1
