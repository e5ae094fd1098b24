"""Times opening and collating extracted features, and prints the figures as JSON."""

import itertools
import json
import logging
import os
import sys
import time

import numpy as np
from fairseq import tasks
from fairseq.data import Dictionary
from fairseq.examples.wav2vec.unsupervised import data as original

import fairseq_ext.data
from benchmarks.drive import private_megabytes
from fairseq_ext.tasks.extracted_features_config import ExtractedFeaturesConfig


def bytes_a_second(batches) -> float:
    """The first second maps the pages, as the first epoch would."""
    for seconds in (1, 2):
        start, size = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            size += next(batches).nbytes
    return size / (time.perf_counter() - start)


def through_the_task(folder: str, frames: int):
    cfg = ExtractedFeaturesConfig(data=folder, labels="phn")
    cfg.task = "extracted_features"
    task = tasks.setup_task(cfg)
    task.load_dataset("train")
    iterator = task.get_batch_iterator(
        task.dataset("train"), frames, num_workers=1, data_buffer_size=10
    )
    while True:
        yield from (batch["net_input"]["features"] for batch in iterator.next_epoch_itr())


def plain_copies(folder: str, frames: int):
    data = np.load(f"{folder}/train.npy", mmap_mode="r")
    buffer = np.zeros((frames, data.shape[1]), data.dtype)
    for start in itertools.cycle(range(0, len(data) - frames, frames)):
        buffer[:] = data[start : start + frames]
        yield buffer


def measure(job: dict) -> dict:
    logging.disable(logging.INFO)
    folder, way = job["folder"], job["way"]
    if way in ("task", "copy"):
        return {
            "bytes": bytes_a_second(
                {"task": through_the_task, "copy": plain_copies}[way](folder, job["frames"])
            )
        }
    kind = (original if way == "original" else fairseq_ext.data).ExtractedFeaturesDataset
    dictionary = Dictionary.load(f"{folder}/dict.phn.txt")
    memory, start = private_megabytes(), time.perf_counter()
    dataset = kind(folder, "train", labels="phn", label_dict=dictionary)
    figures = {"open": time.perf_counter() - start, "memory": private_megabytes() - memory}
    if "frames" in job:
        batches = dataset.batch_by_size(dataset.ordered_indices().copy(), job["frames"])
        batches = itertools.cycle([batches[n] for n in np.random.permutation(len(batches))])
        figures["bytes"] = bytes_a_second(
            dataset.collater([dataset[row] for row in rows])["net_input"]["features"]
            for rows in batches
        )
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin))), flush=True)
    os._exit(0)
