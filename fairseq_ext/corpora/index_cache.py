"""Keeps the length indexes of large corpora in the cache."""

import zlib
from collections.abc import Sequence

import numpy as np

from fairseq_ext.corpora.cache import cached_arrays
from fairseq_ext.corpora.ragged import Ragged
from fairseq_ext.sampling.arrays import Array
from fairseq_ext.sampling.length_classes import Limits
from fairseq_ext.sampling.length_index import LengthIndex, LengthReader, build_length_index

FORMAT = 1
# A smaller corpus is indexed as fast as its entry is opened.
FEWEST_CACHED_ROWS = 20_000
SAMPLED_ROWS = 1000


def length_index(
    files: Sequence[Ragged], framing: object, rows: int, read_lengths: LengthReader, limits: Limits
) -> LengthIndex:
    """`framing` is JSON data for all that decides the rows' lengths, besides the files."""
    if rows < FEWEST_CACHED_ROWS or any(file.version is None for file in files):
        return build_length_index(rows, read_lengths, limits)

    def build() -> list[Array]:
        index = build_length_index(rows, read_lengths, limits)
        return [index.order, index.classes, index.counts, np.array([index.fingerprint])]

    subject = {
        "files": [file.location for file in files],
        "framing": framing,
        "limits": limits,
    }
    version = [version_with_sample(file) for file in files]
    order, classes, counts, fingerprint = cached_arrays("lengths", subject, version, build)
    return LengthIndex(order, classes, counts, int(fingerprint[0]))


def version_with_sample(file: Ragged) -> list[object]:
    """The sample catches a rewrite within one tick of a coarse file clock."""
    return [FORMAT, file.version, zlib.crc32(file.lengths[:SAMPLED_ROWS].tobytes())]
