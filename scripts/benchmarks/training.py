"""Whole `fairseq-train` updates, beside the stock task and a plain `transformers` loop."""

import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tabulate import tabulate

from benchmarks.corpora import Shape, write_corpus
from benchmarks.interleaving import Timing, time_interleaved
from benchmarks.multilingual import OURS, STOCK

COMMON_FLAGS = """--user-dir fairseq_ext --encoder-langtok src --decoder-langtok
    --sampling-method temperature --arch transformer --share-all-embeddings --dropout 0.1
    --encoder-normalize-before --decoder-normalize-before --criterion label_smoothed_cross_entropy
    --label-smoothing 0.1 --optimizer adam --adam-betas (0.9,0.98) --lr 1e-4 --clip-norm 1
    --lr-scheduler inverse_sqrt --warmup-updates 300 --fp16-init-scale 4 --log-format simple
    --disable-validation --no-save --distributed-world-size 1"""
CPU_FLAGS = "--cpu --num-workers 0 --required-batch-size-multiple 1"
# Layers, width, feed-forward width and heads.
MODELS = {
    "narrow": (6, 8, 16, 1),
    "small": (3, 128, 256, 4),
    "base": (6, 512, 2048, 8),
    "big": (6, 1024, 4096, 16),
}
# For each variant: its driver module and its flags.
VARIANTS = {
    "stock": ("drive_training", f"--task {STOCK}"),
    "transformers": ("drive_transformers", f"--task {OURS}"),
    "packed": ("drive_training", f"--task {OURS} --train-step packed"),
    "graphs": ("drive_training", f"--task {OURS} --cuda-graphs"),
    "compiled": ("drive_training", f"--task {OURS} --compile-step"),
    "graphs, compiled": ("drive_training", f"--task {OURS} --cuda-graphs --compile-step"),
}
HEADERS = ["case", "variant", "target tokens a second", "gain", "peak memory", "start"]


@dataclass(frozen=True)
class Case:
    model: str
    max_tokens: int
    round_updates: int
    vocabulary_size: int = 32_000
    flags: str = ""
    median_length: int = 22

    def format_name(self) -> str:
        sizes = f"{self.max_tokens:,} tokens, {self.vocabulary_size:,} entries"
        if self.median_length != Case.median_length:
            sizes += f", median length {self.median_length}"
        return f"{self.model}, {sizes} {self.flags}".strip()


def build_model_flags(model: str) -> list[str]:
    names = ("layers", "embed-dim", "ffn-embed-dim", "attention-heads")
    return [
        f"--{stack}-{name}={value}"
        for stack in ("encoder", "decoder")
        for name, value in zip(names, MODELS[model])
    ]


def write_training_data(work_directory: Path, case: Case, row_count: int, seed: int) -> list[str]:
    """Return the data arguments for `case`, and write the corpus if it does not exist."""
    shape = Shape(row_count, 3, case.median_length, vocabulary_size=case.vocabulary_size)
    directory = work_directory / f"corpus-{row_count}-{case.median_length}-{case.vocabulary_size}"
    if not directory.exists():
        write_corpus(directory, shape, seed)
        for path in list(directory.glob("*/train.*")):  # fairseq opens it even with validation off
            path.with_name(path.name.replace("train", "valid")).symlink_to(path)
    return [str(directory / "shard0"), "--lang-pairs", ",".join(map("-".join, shape.directions))]


def build_commands(arguments: list[str], variants: list[str]) -> dict[str, list[str]]:
    commands = {}
    for variant in variants:
        driver, flags = VARIANTS[variant]
        commands[variant] = [sys.executable, "-m", f"benchmarks.{driver}", *arguments]
        commands[variant] += flags.split()
    return commands


def build_arguments(data_arguments: list[str], case: Case, device_flags: str) -> list[str]:
    flags = f"{COMMON_FLAGS} {device_flags} --max-tokens {case.max_tokens} {case.flags}"
    return [*data_arguments, *flags.split(), *build_model_flags(case.model)]


def format_timings(name: str, timings: dict[str, Timing]) -> list[list[str]]:
    """Return a row for each variant. `start` includes the warm-up round."""
    return [
        [
            name,
            variant,
            f"{median(timing.token_rates):,.0f}",
            timing.format_gain(timings["stock"]),
            f"{timing.peak_bytes / 2**20:,.0f} MB",
            f"{timing.warm_up_seconds:.0f} s",
        ]
        if timing.token_rates
        else [name, variant, "FAILED", "", "", ""]
        for variant, timing in timings.items()
    ]


def time_cases(
    work_directory: Path, seed: int, cases: list[Case], variants: list[str], round_count: int
) -> None:
    rows = []
    for case in cases:
        arguments = build_arguments(
            write_training_data(work_directory, case, 100_000, seed), case, CPU_FLAGS
        )
        timings = time_interleaved(
            build_commands(arguments, variants), case.round_updates, round_count
        )
        rows += format_timings(case.format_name(), timings)
    print(f"\n{tabulate(rows, HEADERS, 'github', disable_numparse=True)}", flush=True)


def measure_train_step(work_directory: Path, seed: int) -> None:
    """Whole updates on one core: the small model, and one that the host's overhead limits."""
    cases = [
        Case("small", 2048, round_updates=4, vocabulary_size=6000),
        Case("narrow", 32, round_updates=40, vocabulary_size=6000),
    ]
    time_cases(work_directory, seed, cases, ["stock", "transformers", "packed"], round_count=9)


def measure_train_memory(work_directory: Path, seed: int) -> None:
    """The peak memory of training with 120,000 dictionary entries."""
    cases = [Case("small", 4000, round_updates=1, vocabulary_size=120_000)]
    time_cases(work_directory, seed, cases, ["stock", "packed"], round_count=2)


def measure_train_shapes(work_directory: Path, seed: int) -> None:
    """Whole updates with other models, batch sizes, lengths and ranks."""
    cases = [
        Case("base", 1024, round_updates=1),
        Case("small", 256, round_updates=10, vocabulary_size=6000),
        Case("small", 8192, round_updates=1, vocabulary_size=6000),
        Case("small", 2048, round_updates=3, vocabulary_size=1000, median_length=150),
        Case("small", 2048, round_updates=3, vocabulary_size=1000, median_length=3),
        Case("small", 1024, 3, vocabulary_size=6000, flags="--attention-dropout 0.1"),
        Case("small", 1024, 3, vocabulary_size=6000, flags="--distributed-world-size 2"),
    ]
    time_cases(work_directory, seed, cases, ["stock", "packed"], round_count=5)


CASES = [measure_train_step, measure_train_memory, measure_train_shapes]
