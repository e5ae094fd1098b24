"""The loaders of `TextDataset` and `ParallelDataset` beside a list of tensors, as GNMT keeps."""

from pathlib import Path

from benchmarks.running import in_process, megabytes, rate, show, warm
from benchmarks.text_corpus import train_model, write_text

# GNMT's defaults.
BATCH_SIZE = 128
BATCHING_OPT = {"num_buckets": 5, "shard_size": 80}


def gnmt(work: Path, seed: int, lines: int = 1_000_000) -> None:
    """The GNMT datasets' loaders, on 1M lines."""
    paths = write_text(work / "text", lines, seed)
    model = train_model(work, paths, "unigram")
    rows = []
    for name, files in (("TextDataset", paths[:1]), ("ParallelDataset", paths)):
        job = {
            "files": [str(path) for path in files],
            "model": str(model),
            "batch_size": BATCH_SIZE,
            "batching_opt": BATCHING_OPT,
            "seed": seed,
        }
        in_process("drive_gnmt", {**job, "way": "cache"}, work, cores=2)
        figures = []
        for way in ("list", "ours"):
            warm(work)
            figures.append(in_process("drive_gnmt", {**job, "way": way}, work))
        base, ours = figures
        for batching, tokens in base["tokens"].items():
            title = f"{name}, {batching}, tokens a second"
            rows.append(rate(title, tokens, ours["tokens"][batching]))
        rows.append(megabytes(f"{name}, peak private memory", base["memory"], ours["memory"]))
    show(f"{lines:,} lines, {BATCH_SIZE} rows a batch, no workers", rows, "list of tensors")


CASES = [gnmt]
