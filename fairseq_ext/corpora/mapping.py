"""Maps files into memory without holding a descriptor, so that thousands can be open."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np

from fairseq_ext.sampling.arrays import Array

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class _Mapping:
    """Owns the pages for as long as an array looks at them."""

    def __init__(self, address: int, size: int) -> None:
        self._unmap, self._extent = _libc.munmap, (address, size)
        self.__array_interface__ = {
            "data": (address, True),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }

    def __del__(self) -> None:
        self._unmap(*self._extent)


def map_file(path: str | Path) -> tuple[Array, os.stat_result]:
    """The file's bytes, read-only, and the status of that very file."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        status = os.fstat(descriptor)
        if status.st_size == 0:
            return np.zeros(0, dtype=np.uint8), status
        address = _libc.mmap(None, status.st_size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    finally:
        os.close(descriptor)
    return np.asarray(_Mapping(address, status.st_size)), status


def will_need(address: int, size: int) -> None:
    """Start reading these pages, without waiting for them."""
    _libc.madvise(address, size, mmap.MADV_WILLNEED)


def version_of(status: os.stat_result) -> tuple[int, ...]:
    """Changes whenever the file is written, even if its size and its mtime are put back."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
