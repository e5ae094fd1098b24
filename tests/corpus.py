"""Small corpora, written with fairseq's own builders."""

from pathlib import Path

import numpy as np
import torch
from fairseq.data import indexed_dataset

WORDS = 60
EOS = 2
SIZES = {"en-de": 400, "en-fr": 150, "cs-en": 30}
PAIRS = ",".join(SIZES)


def write_dictionary(path, words=WORDS):
    Path(path).write_text("".join(f"w{number} 1\n" for number in range(words)))


def write_rows(prefix, rows, impl="mmap", vocabulary=WORDS):
    builder = indexed_dataset.make_builder(f"{prefix}.bin", impl, vocabulary)
    for row in rows:
        builder.add_item(torch.as_tensor(row, dtype=torch.int64))
    builder.finalize(f"{prefix}.idx")


def sentences(lengths, random):
    return [np.append(random.integers(4, WORDS + 4, length), EOS) for length in lengths]


def write_pair(folder, split, pair, rows, seed=0, longest=40, languages=None, impl="mmap"):
    """Returns the rows of each side."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng([seed, rows])
    lengths = np.clip(random.lognormal(np.log(longest / 5), 0.7, rows), 1, longest).astype(int)
    sides = []
    for language in languages or pair.split("-"):
        sides.append(sentences(np.clip(lengths + random.integers(-2, 3, rows), 1, longest), random))
        write_rows(f"{folder}/{split}.{pair}.{language}", sides[-1], impl)
        write_dictionary(f"{folder}/dict.{language}.txt")
    return sides


def write_corpus(folder, sizes=SIZES, seed=0, **options):
    for pair, rows in sizes.items():
        for split, count in (("train", rows), ("valid", 20), ("test", 12)):
            write_pair(folder, split, pair, count, seed + rows, **options)
    return folder


def write_text_corpus(folder, rows=300, seed=0):
    """Monolingual, with an empty line after each document."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    for split, count in (("train", rows), ("valid", 40), ("test", 40)):
        lengths = random.integers(1, 14, count) * (random.random(count) > 0.15)
        write_rows(f"{folder}/{split}", sentences(lengths, random))
    write_dictionary(f"{folder}/dict.txt")
    return folder


LETTERS = ["|", "a", "b", "ß", "longer-than-a-word"]


def write_features(folder, split="train", rows=60, width=12, dtype=np.float32, seed=0, shortest=3):
    """Each label is a few frames of its own pattern, so a model can learn them."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng([seed, rows])
    lengths = random.integers(shortest, 40, rows)
    labels = [np.cumsum(random.integers(1, 5, max(length // 4, 1))) % 5 for length in lengths]
    frames = np.concatenate(
        [row[np.minimum(np.arange(n) // 4, len(row) - 1)] for row, n in zip(labels, lengths)]
    )
    features = np.eye(5, width)[frames] + random.normal(0, 0.05, (len(frames), width))
    np.save(f"{folder}/{split}.npy", features.astype(dtype))
    columns = {
        "lengths": map(str, lengths),
        "ltr": (" ".join(LETTERS[label] for label in row) for row in labels),
        "km": (" ".join(map(str, random.integers(0, 70_000, length))) for length in lengths),
    }
    for suffix, lines in columns.items():
        Path(f"{folder}/{split}.{suffix}").write_text(
            "".join(f"{line}\n" for line in lines), encoding="utf-8"
        )
    Path(f"{folder}/dict.ltr.txt").write_text(
        "".join(f"{letter} 1\n" for letter in LETTERS), encoding="utf-8"
    )
    return folder
