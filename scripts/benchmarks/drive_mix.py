"""Times one epoch's set-up of a `MultiCorpusDataset`, and prints the figures as JSON."""

import json
import sys
import time
from collections import OrderedDict

import numpy as np
from fairseq.data import Dictionary, LanguagePairDataset, multi_corpus_dataset

import fairseq_ext.data
from benchmarks.drive import PeakMemory, private_megabytes


def pair_dataset(source: np.ndarray, target: np.ndarray, **options) -> LanguagePairDataset:
    """Its rows are only their lengths."""
    return LanguagePairDataset(
        source, source, Dictionary(), target, target, Dictionary(), **options
    )


def log_normal_lengths(rows: int, random: np.random.Generator) -> list[np.ndarray]:
    base = random.lognormal(np.log(22), 0.6, rows)
    sides = base, base * random.lognormal(0, 0.15, rows)
    return [np.clip(side, 1, 250).astype(np.int32) + 1 for side in sides]


def measure(job: dict) -> dict:
    random, count = np.random.default_rng(job["seed"]), len(job["sizes"])
    children = OrderedDict(
        (str(number), pair_dataset(*log_normal_lengths(rows, random)))
        for number, rows in enumerate(job["sizes"])
    )
    kind = (fairseq_ext.data if job["ours"] else multi_corpus_dataset).MultiCorpusDataset
    times, memory = [], private_megabytes()
    with PeakMemory() as peak:
        for epoch in range(2, 5 if job["ours"] else 3):
            start = time.perf_counter()
            mix = kind(children, [1 / count] * count, 1, **job["options"])
            mix.set_epoch(epoch)
            rows, _ = mix.filter_indices_by_size(mix.ordered_indices(), (200, 200))
            mix.batch_by_size(rows, max_tokens=4096, required_batch_size_multiple=8)
            times.append(time.perf_counter() - start)
    rows, start = rows[:20_000].tolist(), time.perf_counter()
    for row in rows:
        mix[row]
    lookups = len(rows) / (time.perf_counter() - start)
    return {"seconds": np.median(times), "peak": peak.megabytes - memory, "lookups": lookups}


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin))))
