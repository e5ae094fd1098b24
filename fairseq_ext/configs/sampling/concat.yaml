# @package task
# Every row once an epoch, unless weights are given.
sampling_method: concat
