"""fairseq2's `DataPipeline` on parallel text. It runs in fairseq2's own environment."""

import json
import os
import sys
import time
from pathlib import Path

import torch
from fairseq2.data.data_pipeline import Collater, DataPipeline, create_bucket_sizes
from fairseq2.data.text import read_text
from fairseq2.data.tokenizers.sentencepiece import SentencePieceEncoder, SentencePieceModel

model_file, source, target, cores = sys.argv[1:]
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
torch.set_num_threads(1)
encoder = SentencePieceEncoder(SentencePieceModel(Path(model_file)), suffix_tokens=["</s>"])
sides = [
    read_text(Path(path), rtrim=True, memory_map=True).and_return() for path in (source, target)
]
buckets = create_bucket_sizes(max_num_elements=4096, max_seq_len=512)
pipeline = (
    DataPipeline.zip(sides, names=["source", "target"])
    .shuffle(10_000)
    .map(encoder, selector="source,target", num_parallel_calls=int(cores))
    .bucket_by_length(buckets, selector="source,target", skip_above_max_examples=True)
    .map(Collater(pad_value=1))
    .prefetch(4)
    .and_return()
)
batches = iter(pipeline)
for _ in range(100):  # the buckets fill first
    next(batches)
start, tokens, real, cells = time.perf_counter(), 0, 0, 0
while time.perf_counter() - start < 10:
    batch = next(batches)
    tokens += sum(batch["target"]["seq_lens"])
    real += sum(batch["source"]["seq_lens"]) + sum(batch["target"]["seq_lens"])
    cells += batch["source"]["seqs"].numel() + batch["target"]["seqs"].numel()
rate = int(tokens) / (time.perf_counter() - start)
print(json.dumps({"tokens": rate, "padding": 100 - 100 * int(real) / cells}), flush=True)
os._exit(0)
