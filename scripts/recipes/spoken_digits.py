"""Writes manifests and word labels for recordings named `digit_speaker_take.wav`."""

import sys
from pathlib import Path

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def split_of(path: Path) -> str:
    take = int(path.stem.split("_")[2])
    return "test" if take < 2 else "valid" if take in (5, 6) else "train"


def write_splits(audio: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dict.wrd.txt").write_text("".join(f"{word} 1\n" for word in WORDS))
    for split in ("train", "valid", "test"):
        paths = [path for path in sorted(audio.rglob("*.wav")) if split_of(path) == split]
        names = [str(audio.resolve()), *(str(path.relative_to(audio)) for path in paths)]
        (folder / f"{split}.tsv").write_text("\n".join(names) + "\n", encoding="utf-8")
        (folder / f"{split}.wrd").write_text("".join(f"{WORDS[int(p.name[0])]}\n" for p in paths))


if __name__ == "__main__":
    write_splits(*map(Path, sys.argv[1:]))
