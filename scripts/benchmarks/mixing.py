"""`MultiCorpusDataset`, `--task multi_corpus` and fixed shapes, beside fairseq's own."""

import logging
import os
from pathlib import Path

import numpy as np

from benchmarks.corpora import Shape, sentences, write_corpus, write_dictionaries, write_rows
from benchmarks.multilingual import OURS, STOCK, Corpus, comparison
from benchmarks.running import in_process, megabytes, rate, seconds, show, warm

OPTIONS = {
    "plain": {},
    "sort_indices": {"sort_indices": True},
    "batch_sample": {"batch_sample": True},
}
OPTIONS["both"] = {"sort_indices": True, "batch_sample": True}


def zipf_sizes(rows: int, count: int = 16) -> list[int]:
    weights = 1 / np.arange(1, count + 1)
    return (weights / weights.sum() * rows).astype(int).tolist()


def mix_rows(work: Path, seed: int, sizes: list[int], names: list[str]) -> list[list[str]]:
    rows = []
    for name in names:
        job = {"sizes": sizes, "options": OPTIONS[name], "seed": seed}
        stock, ours = (
            in_process("drive_mix", {**job, "ours": ours}, work) for ours in (False, True)
        )
        rows.append(seconds(name, stock["seconds"], ours["seconds"]))
    rows.append(megabytes("peak memory", stock["peak"], ours["peak"]))
    return [*rows, rate("items a second", stock["lookups"], ours["lookups"])]


def mix(work: Path, seed: int) -> None:
    """An epoch's set-up of MultiCorpusDataset, at 1M rows."""
    show("1M rows, 16 children", mix_rows(work, seed, zipf_sizes(10**6), list(OPTIONS)))
    sizes = [4**9 + 1] * 3 + [4**7 + 1] * 13
    show("Sizes just above powers of 4", mix_rows(work, seed, sizes, ["plain", "both"]))
    show("100,000 rows, 1,024 children", mix_rows(work, seed, [100] * 1024, ["plain"]))


def mix_large(work: Path, seed: int) -> None:
    """The same at 10M rows. The original takes minutes."""
    show("10M rows, 16 children", mix_rows(work, seed, zipf_sizes(10**7), list(OPTIONS)))


class OneDirection(Corpus):
    """Corpora of one direction. Stock can only mix them as extra data of its multilingual task."""

    def __init__(self, work: Path, seed: int) -> None:
        self.folder, self.cache = work / "domains", work / "cache"
        self.paths = {
            f"c{number}": write_corpus(self.folder / str(number), Shape(rows, 1), seed + number)
            for number, rows in enumerate(zipf_sizes(10**7))
        }

    def arguments(self, task: str) -> list[str]:
        (_, first), *extra = self.paths.items()
        line = [first, "--user-dir", "fairseq_ext", "--arch", "transformer"]
        line += ["--sampling-method", "temperature", "--sampling-temperature", "5"]
        if task == OURS:
            corpora = ",".join(f"{name}={path}" for name, path in self.paths.items())
            return [*line, "--task", "multi_corpus", "--corpora", corpora, "-s", "l00", "-t", "l01"]
        pairs = repr({name: "l00-l01" for name, _ in extra})
        line += ["--task", task, "--lang-pairs", "l00-l01"]
        return [*line, "--extra-data", repr(dict(extra)), "--extra-lang-pairs", pairs]


def multi_corpus(work: Path, seed: int) -> None:
    """`--task multi_corpus`, for translation and for language modelling."""
    corpus = OneDirection(work, seed)
    show("Translation, 10M rows, 16 corpora", comparison(*map(corpus.run, (STOCK, OURS, OURS))))

    random, folder = np.random.default_rng(seed), work / "text"
    folder.mkdir()
    lengths = np.clip(random.lognormal(np.log(22), 0.6, 5_000_000), 0, 250).astype(int) + 1
    write_rows(f"{folder}/train", lengths, np.uint16, sentences(lengths, random))
    write_dictionaries(folder, ["any"])
    (folder / "dict.any.txt").rename(folder / "dict.txt")
    rows = []
    for mode in ("none", "complete", "eos"):
        line = [str(folder), "--user-dir", "fairseq_ext", "--arch", "transformer_lm"]
        line += ["--max-tokens", "8192", "--sample-break-mode", mode, "--task"]
        warm(folder)
        stock, ours = (
            in_process("drive", {"arguments": line + task, "seconds": 2, "later_epochs": 0}, work)
            for task in (["language_modeling", "--num-workers", "0"], ["multi_corpus"])
        )
        rows.append(seconds(f"{mode}: first batch, no cache", stock["start"], ours["start"]))
        rows.append(rate(f"{mode}: tokens a second", stock["tokens"], ours["tokens"]))
    show("Language modelling, 5M sentences, blocks of 1,024", rows)


def pad_tokens(folder: str, pair: str, bpe: dict | None, buckets: int) -> tuple[int, int, int]:
    """In an epoch: of fairseq's percentile buckets, of ours, and of our blank rows."""
    from fairseq.tasks import setup_task

    from benchmarks.drive_mix import pair_dataset
    from fairseq_ext.tasks import MultiSimpleEpochConfig

    cfg = MultiSimpleEpochConfig(data=folder, lang_pairs=pair, num_batch_buckets=buckets)
    cfg.task, cfg.bpe_options = OURS, bpe
    task = setup_task(cfg)
    task.load_dataset("train")
    dataset = task.dataset("train")
    ours = blank = 0
    for batch in task.get_batch_iterator(
        dataset, 4096, required_batch_size_multiple=8
    ).next_epoch_itr():
        rows, width = batch["target"].shape
        ours += 2 * batch["nsentences"] * width
        blank += 2 * (rows - batch["nsentences"]) * width
    theirs = pair_dataset(*dataset.sizes.T, num_buckets=buckets)
    stock = sum(
        len(rows) * (theirs.src_sizes[rows].max() + theirs.tgt_sizes[rows].max())
        for rows in theirs.batch_by_size(theirs.ordered_indices(), 4096, None, 8)
    )
    return int(stock - dataset.sizes.sum()), int(ours - dataset.sizes.sum()), blank


def fixed_shapes(work: Path, seed: int) -> None:
    """Padding under --num-batch-buckets. Set MULTI30K to the work folder of scripts/multi30k."""
    logging.disable(logging.INFO)
    os.environ["XDG_CACHE_HOME"] = str(work)
    cases = {"log-normal": (write_corpus(work / "data", Shape(500_000, 1), seed), "l00-l01", None)}
    if folder := os.environ.get("MULTI30K"):
        bpe = {"_name": "sentencepiece", "sentencepiece_model": f"{folder}/joint.model"}
        cases["Multi30k's three pairs"] = f"{folder}/text", "en-de,en-fr,en-cs", bpe
        cases["en-cs alone"] = f"{folder}/text", "en-cs", bpe
    rows = []
    for name, (data, pair, bpe) in cases.items():
        for buckets in (4, 8, 16):
            stock, ours, blank = pad_tokens(data, pair, bpe, buckets)
            gain = f"{1 - ours / stock:.0%} fewer; {1 - (ours + blank) / stock:.0%} with blank rows"
            rows.append([f"{name}, {buckets} shapes", f"{stock:,}", f"{ours:,}", gain])
    show("Pad tokens in an epoch, 4,096 tokens a batch", rows)


CASES = [mix, mix_large, multi_corpus, fixed_shapes]
