"""`multi_simple_epoch` beside `translation_multi_simple_epoch`."""

import resource
from dataclasses import replace
from pathlib import Path

from benchmarks.corpora import Shape, write_corpus
from benchmarks.running import in_process, megabytes, rate, seconds, show, warm

OURS, STOCK = "multi_simple_epoch", "translation_multi_simple_epoch"
MAIN = Shape(10_000_000, 50)


class Corpus:
    def __init__(self, work: Path, shape: Shape, seed: int) -> None:
        self.shape, self.folder = shape, work / f"corpus{abs(hash(shape))}"
        self.cache = self.folder / "cache"
        self.data = write_corpus(self.folder, shape, seed)

    def arguments(self, task: str) -> list[str]:
        return [
            *(self.data, "--user-dir", "fairseq_ext", "--task", task, "--arch", "transformer"),
            *("--lang-pairs", ",".join("-".join(pair) for pair in self.shape.directions)),
            *("--sampling-method", "temperature", "--sampling-temperature", "5"),
            *("--encoder-langtok", "src", "--decoder-langtok"),
        ]

    def run(self, task: str, flags: str = "--max-tokens 4096", cores: int = 1, **job) -> dict:
        # The stock task is fastest on one core without its worker process.
        workers = ["--num-workers", "0"] * (task != OURS and cores == 1)
        arguments = [*self.arguments(task), *workers, *flags.split()]
        job = {
            "arguments": arguments,
            "seconds": 3,
            "later_epochs": 3 if task == OURS else 1,
            **job,
        }
        warm(self.folder)
        return in_process("drive", job, self.cache, cores)


def comparison(stock: dict, first: dict, ours: dict) -> list[list[str]]:
    return [
        seconds("first batch, no cached index", stock["start"], first["start"]),
        seconds("first batch, index cached", stock["start"], ours["start"]),
        seconds("first batch of a later epoch", stock["epoch"], ours["epoch"]),
        megabytes("private memory added", stock["memory"], max(first["memory"], ours["memory"])),
        rate("target tokens a second", stock["tokens"], ours["tokens"]),
        [
            "padding",
            *(f"{each['padding']:.2f}%" for each in (stock, ours)),
            f"{ours['padding'] - stock['padding']:+.2f} points",
        ],
        [
            "batches an epoch",
            *(f"{each['batches']:,}" for each in (stock, ours)),
            f"{ours['batches'] / stock['batches'] - 1:+.2%}",
        ],
    ]


def compare(title: str, corpus: Corpus, flags: str = "--max-tokens 4096", cores: int = 1) -> None:
    show(title, comparison(*(corpus.run(task, flags, cores) for task in (STOCK, OURS, OURS))))


def main(work: Path, seed: int) -> None:
    """10M rows in 50 pairs, and the same with a cold page cache."""
    corpus = Corpus(work, MAIN, seed)
    compare("10M rows, 50 pairs, 4,096 tokens a batch", corpus)
    stock, ours = (corpus.run(task, evict=[str(corpus.folder)]) for task in (STOCK, OURS))
    names = {"cold 200": "first 200 batches", "cold 2000": "first 2,000 batches"}
    show("Cold page cache, tokens a second", [rate(n, stock[k], ours[k]) for k, n in names.items()])


def shapes(work: Path, seed: int) -> None:
    """Small corpora, long rows, other budgets and worker counts."""
    compare("40,000 rows, 3 pairs", Corpus(work, Shape(40_000, 3, 13, 0.35), seed))
    compare("1,000 rows, 2 pairs", Corpus(work, Shape(1000, 2), seed), "--max-tokens 1024")
    long = Corpus(work, Shape(500_000, 8, 110, 0.5), seed)
    compare("500,000 long rows, 32,768 tokens a batch", long, "--max-tokens 32768")
    corpus = Corpus(work, Shape(1_000_000, 12), seed)
    compare("1M rows, 8 rows a batch", corpus, "--batch-size 8")
    compare("1M rows, two cores, 4 workers", corpus, "--max-tokens 4096 --num-workers 4", 2)


def directions(work: Path, seed: int) -> None:
    """2,000 directions, with 1,024 open files allowed to ours."""
    corpus = Corpus(work, Shape(10_000_000, 2000), seed)
    stock = corpus.run(STOCK, open_files=resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    first, ours = (corpus.run(OURS, open_files=1024) for _ in range(2))
    show("10M rows, 2,000 directions", comparison(stock, first, ours))


def large(work: Path, seed: int) -> None:
    """100M rows beside 10M. It writes 14 GB."""
    figures = []
    for shape in (MAIN, replace(MAIN, rows=100_000_000)):
        corpus = Corpus(work, shape, seed)
        # Long enough to touch most pages, as an epoch does before the next one starts.
        figures.append([corpus.run(OURS, seconds=time) for time in (1, 20)])
    (small_first, small), (first, big) = figures
    rows = comparison(small, first, big)[:5]
    rows[0] = seconds(rows[0][0], small_first["start"], first["start"])
    rows.append(megabytes("peak while indexing", small_first["peak"], first["peak"]))
    show("Ours at 100M rows, 50 pairs", rows, "10M rows", "100M rows")


def features(work: Path, seed: int) -> None:
    """What shards, virtual epochs, one direction a batch and alignments cost."""
    corpus = Corpus(work, replace(MAIN, alignments=True), seed)
    plain = corpus.run(OURS, later_epochs=0)["tokens"]
    cases = {
        "4 shards": (Corpus(work, replace(MAIN, shards=4), seed), ""),
        "virtual epochs of 1M rows": (corpus, "--virtual-epoch-size 1000000"),
        "one direction a batch": (corpus, "--one-direction-per-batch"),
        "alignments": (corpus, "--load-alignments"),
    }
    rows = [
        rate(name, plain, each.run(OURS, f"--max-tokens 4096 {flags}", later_epochs=0)["tokens"])
        for name, (each, flags) in cases.items()
    ]
    show("Tokens a second of ours, 10M rows", rows, "plain", "with it")


CASES = [main, shapes, directions, features, large]
