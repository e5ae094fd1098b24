"""Cuts Multi30k to three pairs of skewed sizes."""

import gzip
import sys
from pathlib import Path

TRAINING_ROWS = {"de": 29_000, "fr": 10_000, "cs": 2_000}


def write_pairs(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for target, rows in TRAINING_ROWS.items():
        for split in ("train", "valid", "test"):
            for language in ("en", target):
                with gzip.open(source / f"{split}.{language}.gz") as file:
                    lines = file.readlines()[:rows]
                (folder / f"{split}.en-{target}.{language}").write_bytes(b"".join(lines))


if __name__ == "__main__":
    write_pairs(*map(Path, sys.argv[1:]))
