"""Binarized corpora with realistic lengths and skewed sizes."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_ext.corpora.binarized import MMAP_HEADER, MMAP_MAGIC

VOCABULARY = 32_000
EOS = 2
CHUNK = 1_000_000


@dataclass(frozen=True)
class Shape:
    rows: int
    pairs: int
    median_length: int = 22
    spread: float = 0.6  # of the logarithm of the length
    shards: int = 1
    alignments: bool = False
    vocabulary_size: int = VOCABULARY

    @property
    def directions(self) -> list[tuple[str, str]]:
        count = next(n for n in itertools.count(2) if n * (n - 1) // 2 >= self.pairs)
        return list(itertools.combinations([f"l{n:02}" for n in range(count)], 2))[: self.pairs]


def write_rows(prefix: str, lengths: np.ndarray, dtype: type, chunks) -> None:
    code = {np.uint16: 8, np.uint32: 9}[dtype]
    with Path(f"{prefix}.idx").open("wb") as index:
        index.write(MMAP_HEADER.pack(MMAP_MAGIC, 1, code, len(lengths)))
        index.write(lengths.astype(np.int32).tobytes())
        index.write(((np.cumsum(lengths) - lengths) * dtype().itemsize).astype(np.int64).tobytes())
    with Path(f"{prefix}.bin").open("wb") as data:
        for chunk in chunks:
            data.write(chunk.astype(dtype, copy=False).data)


def sentences(lengths: np.ndarray, random: np.random.Generator, vocabulary_size: int = VOCABULARY):
    for start in range(0, len(lengths), CHUNK):
        ends = np.cumsum(lengths[start : start + CHUNK])
        tokens = random.integers(4, min(vocabulary_size, 2**16), ends[-1], dtype=np.uint16)
        tokens[ends - 1] = EOS
        yield tokens


def diagonal_links(counts: np.ndarray):
    yield np.repeat(np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts), 2)


def write_dictionaries(folder: Path, languages, vocabulary_size: int = VOCABULARY) -> None:
    text = "".join(f"w{number} 1\n" for number in range(4, vocabulary_size))
    for language in languages:
        (folder / f"dict.{language}.txt").write_text(text)


def write_corpus(root: Path, shape: Shape, seed: int) -> str:
    """Sizes follow Zipf's law, and lengths are log-normal. Returns the `data` argument."""
    random = np.random.default_rng(seed)
    weights = 1 / np.arange(1, shape.pairs + 1)
    sizes = np.maximum(weights / weights.sum() * shape.rows / shape.shards, 10).astype(int)
    folders = [root / f"shard{number}" for number in range(shape.shards)]
    for folder in folders:
        folder.mkdir(parents=True)
        write_dictionaries(
            folder, {name for pair in shape.directions for name in pair}, shape.vocabulary_size
        )
        for (source, target), rows in zip(shape.directions, sizes):
            base = random.lognormal(np.log(shape.median_length), shape.spread, rows)
            ratio = random.lognormal(random.normal(0, 0.1), 0.15, rows)
            sides = [np.clip(n, 1, 250).astype(np.int64) + 1 for n in (base, base * ratio)]
            for language, lengths in zip((source, target), sides):
                prefix = f"{folder}/train.{source}-{target}.{language}"
                write_rows(
                    prefix, lengths, np.uint16, sentences(lengths, random, shape.vocabulary_size)
                )
            if shape.alignments:
                counts = np.minimum(*sides) - 1
                prefix = f"{folder}/train.align.{source}-{target}"
                write_rows(prefix, counts * 2, np.uint32, diagonal_links(counts))
    return ":".join(map(str, folders))
