# @package task
# Shares as even as they can be, with a cap on each corpus's repeats.
sampling_method: unimax
unimax_max_repeats: 4
