# @package task
# The same share for every corpus.
sampling_method: uniform
