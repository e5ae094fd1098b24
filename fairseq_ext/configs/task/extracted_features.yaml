# @package _group_
# Hydra 1.0 can only override a key that is listed, so every option is here.
_name: extracted_features
data: ???
corpora: null
labels: ltr
aux_target_postfix: null
min_length: 3
max_length: null
half_features: false
sampling_method: concat
sampling_temperature: null
sampling_weights: null
sampling_weights_from_file: null
sampling_schedule: step
unimax_max_repeats: null
virtual_data_size: null
virtual_epoch_size: null
one_direction_per_batch: false
one_direction_per_step: false
num_batch_buckets: 0
