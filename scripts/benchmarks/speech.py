"""`ExtractedFeaturesDataset` beside the one in fairseq's wav2vec-U example."""

from pathlib import Path

import numpy as np

from benchmarks.running import in_process, megabytes, seconds, show, warm

PHONES = [first + second for first in "ABCDEFGH" for second in ("", "H", "W", "Y0", "Y1")]


def write_set(
    folder: Path, lengths: np.ndarray, labels: np.ndarray, width: int, dtype, random
) -> str:
    folder.mkdir()
    frames = np.lib.format.open_memmap(
        folder / "train.npy", "w+", dtype, (int(lengths.sum()), width)
    )
    block = random.normal(size=(4096, width)).astype(dtype)
    for start in range(0, len(frames), len(block)):
        frames[start : start + len(block)] = block[: len(frames) - start]
    (folder / "train.lengths").write_text("".join(f"{length}\n" for length in lengths))
    phones = np.array(PHONES, dtype=object)
    with (folder / "train.phn").open("w") as file:
        file.writelines(" ".join(phones[random.integers(0, len(phones), n)]) + "\n" for n in labels)
    (folder / "dict.phn.txt").write_text("".join(f"{phone} 1\n" for phone in PHONES))
    return str(folder)


def speech(work: Path, seed: int) -> None:
    """Collating features, and opening 500,000 labelled utterances."""
    random, rows = np.random.default_rng(seed), []
    cases = [
        (512, np.float32, 300, 16_000),
        (768, np.float32, 300, 16_000),
        (768, np.float16, 300, 16_000),
        (80, np.float32, 40, 2000),
    ]
    for number, (width, dtype, median, frames) in enumerate(cases):
        lengths = np.clip(random.lognormal(np.log(median), 0.5, 1200), 8, 1750).astype(int)
        job = {
            "folder": write_set(work / str(number), lengths, lengths // 8, width, dtype, random),
            "frames": frames,
        }
        speeds = {}
        for way in ("original", "ours", "task", "copy"):
            warm(work / str(number))
            speeds[way] = in_process("drive_features", {**job, "way": way}, work)["bytes"] / 1e9
        for way, name in (("ours", "collater"), ("task", "task")):
            gain = f"{speeds[way] / speeds['original']:.3g}x; a plain copy is {speeds['copy']:.3g}"
            title = f"{width} wide, {dtype.__name__}, {frames:,} frames a batch, {name}"
            rows.append([title, f"{speeds['original']:.3g}", f"{speeds[way]:.3g}", gain])
    show("Collated GB a second", rows, "original")

    labels = np.clip(random.lognormal(np.log(35), 0.5, 500_000), 1, 300).astype(int)
    folder = write_set(work / "many", labels * 2 + 1, labels, 1, np.float16, random)
    original, first, cached = (
        in_process("drive_features", {"folder": folder, "way": way}, work)
        for way in ("original", "ours", "ours")
    )
    rows = [
        seconds("open, not cached", original["open"], first["open"]),
        seconds("open, cached", original["open"], cached["open"]),
        megabytes("private memory, not cached", original["memory"], first["memory"]),
        megabytes("private memory, cached", original["memory"], cached["memory"]),
    ]
    show("500,000 utterances of about 40 labels", rows, "original")


CASES = [speech]
