"""Reads windows of batches ahead of the trainer."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

import torch
from fairseq.utils import apply_to_sample

from fairseq_ext.data.base import Batch

GROWTH = 4


def windows(steps: int, largest: int) -> Iterator[range]:
    """They start small, so that the first batch comes at once."""
    start, size = 0, 1
    while start < steps:
        yield range(start, min(start + size, steps))
        start, size = start + size, min(size * GROWTH, largest)


def prefetched(
    read: Callable[[range], list[Batch]],
    steps: int,
    largest: int,
    workers: int,
    buffer: int,
    pin_memory: bool = True,
) -> Iterator[Batch]:
    """`read`'s batches in order, with at least `buffer` of them under way.

    Workers are threads, because reading is numpy calls that release the interpreter's lock.
    With none, everything is read when it is asked for.
    """
    if pin_memory and torch.cuda.is_initialized():
        read = _pinning(read, torch.cuda.current_device())
    ahead = windows(steps, largest)
    if workers == 0:
        yield from chain.from_iterable(map(read, ahead))
        return
    yield from read(next(ahead, range(0)))
    pending: deque[Future[list[Batch]]] = deque()
    depth = max(workers, -(-buffer // largest))
    pool = ThreadPoolExecutor(workers, thread_name_prefix="fairseq-ext-read")
    try:
        for window in ahead:
            pending.append(pool.submit(read, window))
            if len(pending) > depth:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _pinning(read: Callable[[range], list[Batch]], device: int) -> Callable[[range], list[Batch]]:
    def read_pinned(window: range) -> list[Batch]:
        # A new thread starts on device 0, and would make a context there.
        with torch.cuda.device(device):
            return [apply_to_sample(torch.Tensor.pin_memory, batch) for batch in read(window)]

    return read_pinned
