# @package task
# Shares by size, flattened so that small corpora are seen more often.
sampling_method: temperature
sampling_temperature: 1.5
