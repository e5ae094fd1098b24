"""Drives one task as the trainer does, in a process of its own, and prints the figures as JSON."""

import json
import logging
import os
import resource
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf


def private_megabytes() -> float:
    """Anonymous memory. Mapped files are shared between ranks, and are not counted."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


class PeakMemory(threading.Thread):
    """Samples private memory while its block runs."""

    def __enter__(self) -> "PeakMemory":
        self.megabytes, self._done = private_megabytes(), threading.Event()
        self.start()
        return self

    def run(self) -> None:
        while not self._done.wait(0.01):
            self.megabytes = max(self.megabytes, private_megabytes())

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self.join()
        self.megabytes = max(self.megabytes, private_megabytes())


def evict(folders: list[str]) -> None:
    for path in (path for folder in folders for path in Path(folder).rglob("*") if path.is_file()):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def epoch_iterator(task, cfg, epoch: int, load: bool):
    """What `Trainer.get_train_iterator` and `train` do."""
    if load:
        task.load_dataset("train", epoch=epoch, combine=True)
    iterator = task.get_batch_iterator(
        dataset=task.dataset("train"),
        max_tokens=cfg.dataset.max_tokens,
        max_sentences=cfg.dataset.batch_size,
        max_positions=utils.resolve_max_positions(task.max_positions(), cfg.dataset.max_tokens),
        ignore_invalid_inputs=True,
        required_batch_size_multiple=cfg.dataset.required_batch_size_multiple,
        seed=cfg.common.seed,
        num_workers=cfg.dataset.num_workers,
        epoch=epoch,
        data_buffer_size=cfg.dataset.data_buffer_size,
        disable_iterator_cache=task.has_sharded_data("train"),
    )
    iterator.first_batch  # noqa: B018
    batches = iterator.next_epoch_itr(shuffle=True)
    next(batches)
    return batches


def tokens_a_second(batches, count: int | None, seconds: float) -> float:
    start, tokens = time.perf_counter(), 0
    for batch in islice(batches, count):
        tokens += batch["ntokens"]
        if time.perf_counter() - start > seconds:
            break
    return tokens / (time.perf_counter() - start)


def padding_share(batches, pad: int) -> float:
    counts = np.zeros(2)
    for batch in batches:
        for tokens in (batch["net_input"]["src_tokens"], batch["target"]):
            counts += (tokens.numpy() == pad).sum(), tokens.numel()
    return 100 * counts[0] / counts[1]


def measure(job: dict) -> dict:
    logging.basicConfig(level=logging.INFO, filename=os.devnull, force=True)
    torch.set_num_threads(1)
    args = options.parse_args_and_arch(options.get_training_parser(), job["arguments"])
    cfg = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(cfg.task)
    if job.get("open_files"):
        resource.setrlimit(resource.RLIMIT_NOFILE, (job["open_files"],) * 2)

    with PeakMemory() as peak:
        memory, start = private_megabytes(), time.perf_counter()
        batches = epoch_iterator(task, cfg, 1, load=True)
        figures = {"start": time.perf_counter() - start, "batches": len(batches)}
    figures["peak"] = peak.megabytes - memory
    if job.get("start_only"):
        return figures
    if job.get("evict"):
        evict(job["evict"])
        start, tokens = time.perf_counter(), 0
        for number, batch in enumerate(islice(batches, 2000), start=1):
            tokens += batch["ntokens"]
            if number in (200, 2000):
                figures[f"cold {number}"] = tokens / (time.perf_counter() - start)
        return figures

    figures["tokens"] = tokens_a_second(batches, None, job["seconds"])
    figures["memory"] = private_megabytes() - memory
    changes = []
    for epoch in range(2, 2 + job["later_epochs"]):
        del batches
        start = time.perf_counter()
        batches = epoch_iterator(task, cfg, epoch, load=task.has_sharded_data("train"))
        changes.append(time.perf_counter() - start)
    if changes:
        figures["epoch"] = float(np.median(changes))
        figures["padding"] = padding_share(islice(batches, 2000), task.target_dictionary.pad())
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin))), flush=True)
    os._exit(0)  # the stock iterator's thread can abort an orderly exit
