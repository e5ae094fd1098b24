"""Maps a function over a stream on all cores, in order and in bounded memory."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

JOBS_AHEAD = 3  # for each worker
_work: Callable[[Any], Any]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_all_cores(
    work: Callable[[Job], Result], jobs: Iterable[Job], most_workers: int
) -> Iterator[Result]:
    """Workers are forked, so `work` need not pickle, and they start without importing anything."""
    workers = min(usable_cores(), most_workers)
    if workers < 2 or multiprocessing.current_process().daemon:
        yield from map(work, jobs)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
    try:
        under_way: deque[Future[Result]] = deque()
        for job in jobs:
            under_way.append(pool.submit(_run, job))
            if len(under_way) > JOBS_AHEAD * workers:
                yield under_way.popleft().result()
        yield from (future.result() for future in under_way)
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    gc.freeze()  # or each collection would walk, and so copy, all that the parent has imported
    gc.set_threshold(100_000)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _run(job: Any) -> Any:
    return _work(job)


def _end_with_parent() -> None:
    """An orphan would hold the locks that it inherited for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
