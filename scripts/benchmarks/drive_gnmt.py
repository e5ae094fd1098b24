"""Times the loaders of one GNMT dataset, and prints the figures as JSON."""

import json
import logging
import os
import sys
import time

import torch
from torch.utils.data import DataLoader

from benchmarks.drive import PeakMemory, private_megabytes
from fairseq_ext.data import PAD, ParallelDataset, SentencePieceTokenizer, TextDataset

SECONDS = 3


def pad_row_by_row(rows):
    """The torch calls that GNMT makes for each row."""
    lengths = torch.tensor([len(row) for row in rows])
    tokens = torch.full((len(rows), max(lengths)), PAD)
    for number, row in enumerate(rows):
        length = lengths[number]
        tokens[number, :length].copy_(row[:length])
    return tokens.t(), lengths


def collate_rows(rows):
    places = sorted(range(len(rows)), key=lambda place: -len(rows[place]))
    return pad_row_by_row([rows[place] for place in places]), tuple(places)


def collate_pairs(pairs):
    pairs = sorted(pairs, key=lambda pair: -len(pair[0]))
    return tuple(pad_row_by_row(side) for side in zip(*pairs))


def tokens_a_second(loader, sides: int, whole_epochs: bool) -> float:
    """The list is too slow for a whole epoch, so it is not charged for drawing the order."""
    start, tokens = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        for batch in loader:
            if not whole_epochs and not tokens:
                start = time.perf_counter()
            tokens += sum(sum(lengths.tolist()) for _, lengths in batch[:sides])
            if not whole_epochs and time.perf_counter() - start > SECONDS:
                break
    return tokens / (time.perf_counter() - start)


def measure(job: dict) -> dict:
    logging.disable(logging.INFO)
    files, ours = job["files"], job["way"] == "ours"
    tokenizer = SentencePieceTokenizer(job["model"])
    kind, collate = [(TextDataset, collate_rows), (ParallelDataset, collate_pairs)][len(files) - 1]
    before, dataset = private_megabytes(), kind(*files, tokenizer)
    if job["way"] == "cache":
        return {}
    if not ours:  # only the list is charged, not the dataset that it is copied from
        before = private_megabytes()
        own = (lambda pair: tuple(map(torch.clone, pair))) if dataset.parallel else torch.clone
        items = [own(dataset[row]) for row in range(len(dataset))]

    def loader(batching: str):
        options = {"batching": batching, "batching_opt": job["batching_opt"]}
        windows = dataset.get_loader(job["batch_size"], [job["seed"]], shuffle=True, **options)
        if ours:
            return windows
        return DataLoader(items, job["batch_size"], sampler=windows.sampler, collate_fn=collate)

    batchings = ("random", "sharding", "bucketing")
    tokens = {name: tokens_a_second(loader(name), len(files), ours) for name in batchings}
    with PeakMemory() as peak:  # apart from the timing, which its thread would disturb
        for name in batchings:
            next(iter(loader(name)))
    return {"tokens": tokens, "memory": peak.megabytes - before}


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin))), flush=True)
    os._exit(0)
