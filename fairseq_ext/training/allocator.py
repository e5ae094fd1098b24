"""Tunes the C library's allocator for training on the CPU."""

import ctypes
import platform

# The parameter numbers of glibc's `mallopt`, and the largest mapping threshold that it accepts.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MAX_MMAP_THRESHOLD = 2**25
MAX_RETAINED_BYTES = 2**30


def retain_freed_memory() -> None:
    """Keep one update's activation memory for the next, which would otherwise fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD)
        library.mallopt(M_TRIM_THRESHOLD, MAX_RETAINED_BYTES)
