"""Training from text, beside SentencePiece's and fairseq's tools, and beside fairseq2."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.multilingual import OURS, STOCK
from benchmarks.running import in_process, rate, seconds, show, timed, warm
from benchmarks.text_corpus import train_model, write_text
from fairseq_ext.corpora.all_cores import usable_cores
from fairseq_ext.corpora.binarized import open_binarized
from fairseq_ext.corpora.piece_models import load_piece_model, ordinary_pieces

CORES = usable_cores()


def job(data: Path, task: str, *flags: object, **more: object) -> dict:
    line = [data, "--user-dir", "fairseq_ext", "--task", task, "--arch", "transformer"]
    line += ["--lang-pairs", "en-de", "--decoder-langtok", "--max-tokens", 4096, *flags]
    return {"arguments": list(map(str, line)), **more}


def first_batch(data: Path, task: str, cache: Path, *flags: object) -> float:
    return timed(in_process, "drive", job(data, task, *flags, start_only=True), cache, CORES)


def preprocess(paths: tuple[Path, Path], model: Path, work: Path) -> None:
    """One `spm_encode` for each core, as a careful user would run them."""
    pieces = ordinary_pieces(load_piece_model(model))
    (work / "dict.txt").write_text("".join(f"{piece} 1\n" for piece in pieces), encoding="utf-8")
    encoders = []
    for path in paths:
        line = ["spm_encode", f"--model={model}", f"--input={path}", f"--output={work / path.name}"]
        encoders.append(subprocess.Popen(line))
    if any(encoder.wait() for encoder in encoders):
        sys.exit("spm_encode failed")
    line = ["fairseq-preprocess", "-s", "en", "-t", "de", "--trainpref", work / "train.en-de"]
    line += ["--srcdict", work / "dict.txt", "--joined-dictionary", "--destdir", work / "bin"]
    subprocess.run([*line, "--workers", str(CORES)], check=True, capture_output=True)


def sentencepiece_alone(paths: tuple[Path, Path], model: Path) -> float:
    """Only the calls that encode, on all cores."""
    processor, total = load_piece_model(model), 0.0
    for path in paths:
        with path.open(encoding="utf-8") as file:
            while lines := file.readlines(2**21):
                start = time.perf_counter()
                processor.encode(lines, num_threads=CORES)
                total += time.perf_counter() - start
    return total


def differing_lines(cache: Path, binarized: Path) -> int:
    """Releases of SentencePiece break exact ties between two splits in different ways."""
    count = 0
    for summary in cache.glob("*/text/*/*.json"):
        name = Path(json.loads(summary.read_text())["source"]).name
        ours, theirs = map(open_binarized, [f"{summary.with_suffix('')}.0", f"{binarized}/{name}"])
        count += sum(not np.array_equal(ours[row], theirs[row]) for row in range(len(theirs)))
    return count


def compare(work: Path, paths: tuple[Path, Path], kind: str, title: str) -> None:
    model, folder = train_model(work, paths, kind), work / kind
    text, cache, flags = paths[0].parent, folder / "cache", spm_flags(model)
    folder.mkdir()
    warm(text)
    stock = timed(preprocess, paths, model, folder) + first_batch(folder / "bin", STOCK, cache)
    first = first_batch(text, OURS, cache, *flags)
    later = min(first_batch(text, OURS, cache, *flags) for _ in range(3))
    binarized = min(first_batch(folder / "bin", OURS, cache) for _ in range(4))
    alone = sentencepiece_alone(paths, model)
    rows = [
        seconds("first run: spm_encode, fairseq-preprocess, stock task", stock, first),
        seconds("first run: SentencePiece's encoding alone", alone, first),
        seconds("later runs: ours on binarized data", binarized, later),
        ["lines whose ids differ", "", f"{differing_lines(cache, folder / 'bin'):,}", ""],
    ]
    show(f"{title}, {kind}, {CORES} cores: text to the first batch", rows, "peer")
    shutil.rmtree(folder)


def spm_flags(model: Path) -> list[object]:
    return ["--bpe", "sentencepiece", "--sentencepiece-model", model]


def text(work: Path, seed: int) -> None:
    """1M and 30,000 pairs of text to the first batch. Needs spm_encode."""
    if not shutil.which("spm_encode"):
        sys.exit("this case needs spm_encode, from SentencePiece's own tools")
    for lines in (1_000_000, 30_000):
        paths = write_text(work / f"text{lines}", lines, seed)
        for kind in ("unigram", "bpe"):
            compare(work, paths, kind, f"{lines:,} pairs")


def text_rate(work: Path, seed: int) -> None:
    """Tokens a second from text. FAIRSEQ2_PYTHON names a Python that has fairseq2."""
    paths = write_text(work / "text", 1_000_000, seed)
    model = train_model(work, paths, "unigram")
    ours = job(work / "text", OURS, *spm_flags(model), seconds=3, later_epochs=1)
    rows = []
    for cores in sorted({1, CORES}):
        peer = json.loads(
            subprocess.check_output(
                [
                    os.environ.get("FAIRSEQ2_PYTHON", sys.executable),
                    Path(__file__).with_name("drive_fairseq2.py"),
                    *(model, *paths, str(cores)),
                ]
            )
        )
        figures = [in_process("drive", ours, work / "cache", cores) for _ in range(2)][-1]
        rows.append(
            rate(f"target tokens a second, {cores} cores", peer["tokens"], figures["tokens"])
        )
    rows.append(["padding", f"{peer['padding']:.1f}%", f"{figures['padding']:.1f}%", ""])
    show("1M pairs of text, cached, 4,096 tokens a batch", rows, "fairseq2")


CASES = [text, text_rate]
