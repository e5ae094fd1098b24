"""Decoding with the model of scripts/multi30k, beside the stock task."""

import os
import re
import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks.multilingual import STOCK
from benchmarks.quality import PAIRS, TARGETS, binarized, recipe_folder
from benchmarks.running import in_process, seconds, show

ROUNDS = 3
DIRECTION = ["-s", "en", "-t", "de"]
WAYS = [("fairseq", "float32"), ("ctranslate2", "float32"), ("ctranslate2", "int8")]
MEASURES = [
    "1,000 sentences, whole process",
    "the same, once loaded",
    "200, one at a time",
    "three directions, scored",
]


def command(*line: object, stdin: str = "") -> tuple[float, str]:
    """The whole process's time, and its output followed by its log."""
    start = time.perf_counter()
    result = subprocess.run(
        list(map(str, line)), input=stdin, capture_output=True, encoding="utf-8", check=True
    )
    return time.perf_counter() - start, result.stdout + result.stderr


def stock(recipe: Path, program: str, target: str, *flags: object, stdin: str = ""):
    """The whole process's time, that of its search alone, and its translations."""
    line = [program, binarized(recipe), "--task", STOCK, "--lang-pairs", PAIRS, "-s", "en", "-t"]
    line += [target, "--encoder-langtok", "tgt", "--decoder-langtok", "--cpu", "--num-workers", 0]
    line += ["--path", recipe / "model/checkpoint_last.pt", "--bpe", "sentencepiece"]
    whole, output = command(
        *line, "--sentencepiece-model", recipe / "joint.model", *flags, stdin=stdin
    )
    search = float(re.search(r"(?:tokens\) in|translation time:) ([\d.]+)", output)[1])
    found = re.findall(r"^D-(\d+)\t[^\t]*\t(.*)$", output, re.MULTILINE)
    return whole, search, [text for _, text in sorted(found, key=lambda each: int(each[0]))]


def stock_round(recipe: Path, source: Path) -> tuple[list[float], list[str]]:
    """The time of each of MEASURES, and the source's translations."""
    generated = [stock(recipe, "fairseq-generate", each, "--max-tokens", 2048) for each in TARGETS]
    whole, search, translations = generated[0]
    first_lines = "".join(source.read_text(encoding="utf-8").splitlines(keepends=True)[:200])
    _, one_by_one, _ = stock(recipe, "fairseq-interactive", "de", stdin=first_lines)
    return [whole, search, one_by_one, sum(each[0] for each in generated)], translations


def our_round(work: Path, model: Path, source: Path, engine: str, precision: str):
    """The same, and the costs over the bare engine."""
    flags = ["--device", "cpu", "--engine", engine, "--precision", precision]
    whole, output = command("fairseq-ext", "translate", model, *DIRECTION, *flags, "-i", source)
    job = {"model": str(model), "source": str(source), "engine": engine, "precision": precision}
    figures = in_process("drive_translator", job, work)
    evaluated, _ = command("fairseq-ext", "evaluate", model, source.parent, *flags)
    times = [whole, figures["file"], figures["single"], evaluated]
    return times, output.split("\n"), figures["costs"]


def decoding(work: Path, seed: int) -> None:
    """Both engines on MULTI30K's model, on one core, with beam 5."""
    recipe, allowed = recipe_folder(), os.sched_getaffinity(0)
    model, source = recipe / "model/checkpoint_last.pt", recipe / "text/test.en-de.en"
    os.sched_setaffinity(0, [min(allowed)])
    os.environ.update(XDG_CACHE_HOME=str(work), OMP_NUM_THREADS="1")
    converting, _ = command("fairseq-ext", "translate", model, *DIRECTION, "--engine=ctranslate2")
    theirs, ours = [], {way: [] for way in WAYS}
    for _ in range(ROUNDS):  # in turns, because the machine's speed drifts
        times, wanted = stock_round(recipe, source)
        theirs.append(times)
        for way in WAYS:
            ours[way].append(our_round(work, model, source, *way))
    os.sched_setaffinity(0, allowed)

    rows = [["converting, whole process", "", f"{converting:.3g} s", ""]]
    for way, rounds in ours.items():
        name, (times, outputs, costs) = ", ".join(way), zip(*rounds)
        for measure, base, took in zip(MEASURES, zip(*theirs), zip(*times)):
            rows.append(seconds(f"{name}: {measure}", median(base), median(took)))
        equal = sum(map(str.__eq__, outputs[0], wanted))
        rows.append([f"{name}: equal outputs", "", f"{equal / len(wanted):.1%}", ""])
        for key in costs[0]:
            cost = median(each[key] for each in costs)
            rows.append([f"{name}: cost over the bare engine, {key}", "", f"{cost:+.1%}", ""])
    show(f"Decoding Multi30k's test set, the median of {ROUNDS} rounds", rows)


CASES = [decoding]
