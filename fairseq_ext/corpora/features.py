"""A set of extracted features on disk: `SPLIT.npy`, `SPLIT.lengths`, and labels beside them."""

import hashlib
import io
import logging
import os
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib import format as npy

from fairseq_ext.corpora.mapping import map_file
from fairseq_ext.corpora.ragged import Ragged
from fairseq_ext.corpora.read_ahead import ReadAhead
from fairseq_ext.corpora.token_lines import read_token_lines
from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array, starts_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureFiles:
    """Which files to read, and which utterances of them."""

    prefix: str
    min_length: int = 0
    max_length: int | None = None
    labels: str | None = None  # the suffix of each file
    aux_targets: str | None = None


class FeatureSet:
    """The utterances within the length limits. All their columns are filtered together."""

    def __init__(self, files: FeatureFiles, symbols: dict[str, int], unknown: int) -> None:
        self.prefix = prefix = files.prefix
        self.frames = map_frames(f"{prefix}.npy")
        self._read_ahead = ReadAhead([self.frames], self.frames.reshape(-1).view(np.uint8))
        lengths = _read_lengths(f"{prefix}.lengths")
        if lengths.sum() != len(self.frames):
            raise InputError(
                f"{prefix}.lengths sums to {lengths.sum():,} frames, "
                f"but {prefix}.npy has {len(self.frames):,}"
            )
        longest = np.inf if files.max_length is None else files.max_length
        self.lines = np.flatnonzero((lengths >= files.min_length) & (lengths <= longest))
        self.left_out = {
            "too short": lengths[lengths < files.min_length],
            "too long": lengths[lengths > longest],
        }
        self.skipped = len(lengths) - len(self.lines)
        self.starts, self.lengths = starts_of(lengths)[self.lines], lengths[self.lines]
        logger.info(f"{prefix}: loaded {len(self.lines):,}, skipped {self.skipped:,} utterances")

        self.labels = self.aux_targets = None
        self.unknown_labels = 0
        if files.labels is not None:
            meaning = hashlib.blake2b(repr((symbols, unknown)).encode(), digest_size=16).hexdigest()
            labels = read_token_lines(
                f"{prefix}.{files.labels}", meaning, lambda word: symbols.get(word, unknown)
            )
            self.labels = self._kept(labels, len(lengths))
            self.unknown_labels = int(np.count_nonzero(labels.values == unknown))
            if self.unknown_labels:
                logger.warning(
                    f"{labels.name}: {self.unknown_labels:,} of {len(labels.values):,} labels are "
                    "not in the dictionary, and are read as <unk>"
                )
        if files.aux_targets is not None:
            path = f"{prefix}.{files.aux_targets}"
            if os.path.exists(path):  # noqa: PTH110
                self.aux_targets = self._kept(
                    read_token_lines(path, "numbers", _whole_number), len(lengths)
                )
            else:  # as wav2vec-U's validation sets have none
                logger.warning(f"there is no {path}, so this split has no auxiliary targets")

    def __len__(self) -> int:
        return len(self.lines)

    def prepare(self, rows: Array) -> None:
        """These utterances are about to be read."""
        firsts = self.starts[rows] * self.frames.strides[0]
        self._read_ahead.prepare(firsts, firsts + self.lengths[rows] * self.frames.strides[0])

    def _kept(self, rows: Ragged, utterances: int) -> Ragged:
        if len(rows) < utterances or rows.lengths[utterances:].any():
            short = len(rows) < utterances
            line = len(rows) if short else utterances + rows.lengths[utterances:].nonzero()[0][0]
            raise InputError(
                f"{rows.name}, line {line + 1}: the file {'ends' if short else 'goes on'}, but "
                f"{self.prefix}.lengths has {utterances:,} utterances"
            )
        return replace(rows, starts=rows.starts[self.lines], lengths=rows.lengths[self.lines])


def map_frames(path: str) -> Array:
    """A read-only array of frames by features. Nothing in the file is ever unpickled."""
    try:
        content, _ = map_file(path)
        header = io.BytesIO(content[: 2**16].tobytes())
        read_header = (
            npy.read_array_header_1_0
            if npy.read_magic(header) == (1, 0)
            else npy.read_array_header_2_0
        )
        shape, by_column, dtype = read_header(header)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{path} is not an array that numpy.save wrote") from None
    if dtype not in (np.float16, np.float32, np.float64):
        kind = "pickled objects" if dtype.hasobject else dtype
        raise InputError(f"{path} holds {kind}; expected float16 or float32")
    if len(shape) != 2 or shape[1] == 0 or (by_column and min(shape) > 1):
        order = " in Fortran order" if by_column else ""
        raise InputError(
            f"{path} has the shape {shape}{order}; expected frames by features, in C order"
        )
    expected = header.tell() + shape[0] * shape[1] * dtype.itemsize
    if len(content) != expected:
        raise InputError(
            f"{path} has {len(content):,} bytes, but its header announces {expected:,}; "
            "it is truncated or damaged"
        )
    return content[header.tell() :].view(dtype).reshape(shape)


def _read_lengths(path: str) -> Array:
    rows = read_token_lines(path, "numbers", _whole_number)
    bad = np.flatnonzero(np.trim_zeros(rows.lengths, "b") != 1)
    if not len(bad):
        bad = np.flatnonzero(rows.values < 0)
    if len(bad):
        raise InputError(f"{path}, line {bad[0] + 1}: expected one number of frames, 0 or more")
    return rows.values.astype(np.int64)


def _whole_number(token: str) -> int:
    if not (token.removeprefix("-").isdecimal() and len(token) < 12 and abs(int(token)) < 2**31):
        raise ValueError(f"expected a whole number below 2**31, got {token[:40]!r}")
    return int(token)
