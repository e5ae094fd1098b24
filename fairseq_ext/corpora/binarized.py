"""The `.idx` and `.bin` files that `fairseq-preprocess` writes."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_ext.corpora.mapping import map_file, version_of
from fairseq_ext.corpora.ragged import Ragged
from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array, starts_of

# Magic, version, type code, rows; then 32-bit lengths and 64-bit byte offsets.
MMAP_HEADER = struct.Struct("<9sQBQ")
MMAP_MAGIC = b"MMIDIDX\0\0"
# Magic, version, type code, item size, rows, dimensions; then three 64-bit tables.
LAZY_HEADER = struct.Struct("<8s5Q")
LAZY_MAGIC = b"TNTIDX\0\0"
TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<i8"}


class Binarized(Ragged):
    def __reduce__(self) -> tuple[Any, ...]:
        return open_binarized, (self.stored_as or self.name,)


class BinarizedWriter:
    """Writes the mmap format in bounded memory. The index is whole only after a clean exit."""

    def __init__(self, prefix: str, dtype: np.dtype[Any]) -> None:
        self._dtype, self._rows = dtype, 0
        self._data = Path(f"{prefix}.bin").open("wb")  # noqa: SIM115
        self._index = Path(f"{prefix}.idx").open("w+b")  # noqa: SIM115
        self._index.seek(MMAP_HEADER.size)

    def __enter__(self) -> "BinarizedWriter":
        return self

    def add(self, values: Array, lengths: Array) -> None:
        self._data.write(values.astype(self._dtype, copy=False).data)
        self._index.write(lengths.astype("<i4", copy=False).data)
        self._rows += len(lengths)

    def __exit__(self, error: object, *details: object) -> None:
        with self._data, self._index as index:
            if error is not None:
                return
            offset, piece = 0, 2**20
            for first in range(0, self._rows, piece):
                index.seek(MMAP_HEADER.size + 4 * first)
                lengths = np.frombuffer(index.read(4 * min(piece, self._rows - first)), "<i4")
                index.seek(MMAP_HEADER.size + 4 * self._rows + 8 * first)
                index.write(((starts_of(lengths) + offset) * self._dtype.itemsize).data)
                offset += int(lengths.sum())
            code = next(code for code, name in TYPES.items() if np.dtype(name) == self._dtype)
            index.seek(0)
            index.write(MMAP_HEADER.pack(MMAP_MAGIC, 1, code, self._rows))


def open_binarized(prefix: str, dataset_impl: str | None = None) -> Binarized:
    """Map `prefix.idx` and `prefix.bin`, once they are known to be whole and to belong together."""
    try:
        index, index_status = map_file(f"{prefix}.idx")
        data, data_status = map_file(f"{prefix}.bin")
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None

    header = index[: LAZY_HEADER.size].tobytes()
    lazy = header.startswith(LAZY_MAGIC)
    code, starts, lengths = (_lazy_tables if lazy else _mmap_tables)(prefix, header, index)
    if dataset_impl is not None and lazy != (dataset_impl in ("lazy", "cached")):
        raise InputError(
            f"{prefix}.idx is in the {'lazy' if lazy else 'mmap'} format, but --dataset-impl is "
            f"{dataset_impl}; leave the option out"
        )
    if code not in TYPES:
        raise InputError(f"{prefix}.idx: holds no token ids (its type code is {code})")
    dtype = np.dtype(TYPES[code])
    start_unit = 1 if lazy else dtype.itemsize
    values = int(starts[-1]) // start_unit + int(lengths[-1]) if len(lengths) else 0
    if values * dtype.itemsize != len(data):
        raise InputError(
            f"{prefix}.bin has {len(data):,} bytes, but {Path(prefix).name}.idx describes "
            f"{values * dtype.itemsize:,}; it is truncated, or belongs to another corpus"
        )
    version = version_of(index_status) + version_of(data_status)
    return Binarized(prefix, data.view(dtype), starts, lengths, start_unit, int(lazy), version)


def _mmap_tables(prefix: str, header: bytes, index: Array) -> tuple[int, Array, Array]:
    _, _, code, rows = _unpack(prefix, header, MMAP_HEADER, MMAP_MAGIC)
    tables = _tables(prefix, index, MMAP_HEADER.size, 12 * rows)
    return code, tables[4 * rows :].view("<i8"), tables[: 4 * rows].view("<i4")


def _lazy_tables(prefix: str, header: bytes, index: Array) -> tuple[int, Array, Array]:
    _, _, code, _, rows, dimensions = _unpack(prefix, header, LAZY_HEADER, LAZY_MAGIC)
    if dimensions != rows:
        raise InputError(f"{prefix}.idx: its rows are not plain lists of tokens")
    tables = _tables(prefix, index, LAZY_HEADER.size, 8 * (3 * rows + 2)).view("<i8")
    return code, tables[rows + 1 : 2 * rows + 1], tables[2 * rows + 2 :]


def _unpack(prefix: str, header: bytes, layout: struct.Struct, magic: bytes) -> tuple[Any, ...]:
    if len(header) < layout.size or layout.unpack_from(header)[:2] != (magic, 1):
        raise InputError(
            f"{prefix}.idx is truncated, or is not an index that fairseq-preprocess wrote with "
            "--dataset-impl mmap, lazy or cached"
        )
    return layout.unpack_from(header)


def _tables(prefix: str, index: Array, header_size: int, tables_size: int) -> Array:
    if len(index) != header_size + tables_size:
        raise InputError(
            f"{prefix}.idx has {len(index):,} bytes, but its header announces "
            f"{header_size + tables_size:,}; it is truncated or damaged"
        )
    return index[header_size:]
