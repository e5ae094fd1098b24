"""Text files, tokenized once into the cache in fairseq's binarized format."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fairseq_ext.corpora.all_cores import on_all_cores
from fairseq_ext.corpora.binarized import BinarizedWriter, open_binarized
from fairseq_ext.corpora.cache_entries import cached_entry, file_version
from fairseq_ext.corpora.encoders import Rows, WordEncoder
from fairseq_ext.corpora.mapping import map_file
from fairseq_ext.corpora.ragged import Ragged
from fairseq_ext.corpora.text_lines import CHUNK, Chunk, read_chunks
from fairseq_ext.errors import printable
from fairseq_ext.mix.spec import TextFile

logger = logging.getLogger(__name__)

FORMAT = 1


@dataclass
class TextCounts:
    """Tokens are those of all tokenizations, without the ones around each row."""

    filled_lines: int = 0  # up to the last one that has a token
    tokens: int = 0
    unknown: int = 0


@dataclass(frozen=True, eq=False)
class CachedText:
    file: TextFile
    rows: Ragged
    counts: TextCounts


def cached_text(file: TextFile, encoder: WordEncoder) -> CachedText:
    return cached_entry(
        "text",
        [os.path.abspath(file.path), file.column, encoder.key],  # noqa: PTH100
        [FORMAT, file_version(file.path)],
        lambda stem: asdict(_write(stem, file, encoder)),
        lambda stem, counts: _read(stem, TextCounts(**counts), file, encoder),
    )


def encoded_chunks(file: TextFile, encoder: WordEncoder) -> Iterator[list[Rows]]:
    """Each chunk's rows, in each tokenization."""

    def encode(chunk: Chunk) -> tuple[int, list[Rows]]:
        return chunk.position, encoder.encode(chunk.lines(file.column), chunk.first_line)

    size = Path(file.path).stat().st_size
    with tqdm(
        desc=printable(Path(file.path).name),
        total=size,
        unit="B",
        unit_scale=True,
        disable=None,
        delay=1,
    ) as progress:
        for position, rows in on_all_cores(encode, read_chunks(file.path), size // CHUNK):
            progress.update(position - progress.n)
            yield rows


def _read(stem: Path, counts: TextCounts, file: TextFile, encoder: WordEncoder) -> CachedText:
    first, *others = (
        replace(open_binarized(f"{stem}.{number}"), name=file.path, stored_as=f"{stem}.{number}")
        for number in range(encoder.tokenizations)
    )
    if not others:
        return CachedText(file, first, counts)
    longest = map_file(stem.with_suffix(".longest"))[0].view("<i4")
    if len(longest) != len(first):
        raise ValueError("truncated")
    return CachedText(file, replace(first, lengths=longest, tokenizations=(first, *others)), counts)


def _write(stem: Path, file: TextFile, encoder: WordEncoder) -> TextCounts:
    logger.info(f"tokenizing {file.path} into the cache")
    counts, symbols, lines = TextCounts(), encoder.symbols, 0
    framing = 1 + (symbols.start is not None)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(BinarizedWriter(f"{stem}.{number}", symbols.dtype))
            for number in range(encoder.tokenizations)
        ]
        longest_file = stack.enter_context(stem.with_suffix(".longest").open("wb"))
        for tokenizations in encoded_chunks(file, encoder):
            for writer, rows in zip(writers, tokenizations):
                writer.add(*rows)
                counts.tokens += len(rows.values) - framing * len(rows.lengths)
                counts.unknown += int(np.count_nonzero(rows.values == symbols.unknown))
            longest = np.max([rows.lengths for rows in tokenizations], axis=0).astype("<i4")
            if len(writers) > 1:
                longest_file.write(longest.data)
            if len(filled := np.flatnonzero(longest > framing)):
                counts.filled_lines = lines + int(filled[-1]) + 1
            lines += len(longest)
    return counts
