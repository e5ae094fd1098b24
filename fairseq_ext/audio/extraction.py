"""Streams a set's features to disk. The set appears whole, or not at all."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy
from tqdm import tqdm

from fairseq_ext.audio.extractors import Extractor
from fairseq_ext.audio.recordings import Recording, read_mono
from fairseq_ext.errors import InputError

# Shorter recordings are padded with silence, so that each has a frame.
SHORTEST_SECONDS = 0.025


def write_features(
    root: Path,
    recordings: Sequence[Recording],
    extract: Extractor,
    prefix: Path,
    dtype: str,
    with_manifest: bool,
) -> int:
    """Writes PREFIX.npy, PREFIX.lengths and PREFIX.tsv, and returns the number of frames."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{prefix.name}-unfinished-", dir=prefix.parent
    ) as name:
        draft, lengths = Path(name), list[int]()
        with (draft / "npy").open("wb") as file:
            for recording in tqdm(recordings, unit="file", disable=None):
                samples = read_mono(recording.path, extract.rate)
                silence = max(int(extract.rate * SHORTEST_SECONDS) - len(samples), 0)
                frames = extract(np.pad(samples, (0, silence))).astype(dtype)
                if not np.isfinite(frames).all():
                    raise InputError(
                        f"{recording.path} gives features that are not finite in {dtype}"
                    )
                if not lengths:
                    _write_header(file, dtype, 0, frames.shape[1])
                file.write(frames.tobytes())
                lengths.append(len(frames))
            file.seek(0)
            _write_header(file, dtype, sum(lengths), frames.shape[1])
        listing = [str(root.resolve()), *(f"{each.name}\t{each.samples}" for each in recordings)]
        for suffix, lines in (("tsv", listing), ("lengths", lengths)):
            (draft / suffix).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        # No set opens without its lengths, so they go first and come last.
        Path(f"{prefix}.lengths").unlink(missing_ok=True)
        for suffix in ("npy", *["tsv"] * with_manifest, "lengths"):
            (draft / suffix).replace(f"{prefix}.{suffix}")
    return sum(lengths)


def _write_header(file: BinaryIO, dtype: str, frames: int, width: int) -> None:
    """numpy leaves room in the header for the first dimension to grow."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (frames, width)}
    npy.write_array_header_1_0(file, header)
