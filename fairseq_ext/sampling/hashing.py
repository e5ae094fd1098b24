"""Keys that are the same in every process and release, so that saved runs resume."""

import hashlib

import numpy as np

from fairseq_ext.sampling.arrays import Array

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MIX_FIRST = np.uint64(0xBF58476D1CE4E5B9)
MIX_SECOND = np.uint64(0x94D049BB133111EB)


def key_of(*parts: int | str) -> np.uint64:
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def subkeys(keys: Array | np.uint64, numbers: Array) -> Array:
    """An unrelated key for each number: splitmix64's output at that step."""
    mixed = numbers.astype(np.uint64)
    mixed *= GOLDEN
    mixed += keys
    mixed ^= mixed >> np.uint64(30)
    mixed *= MIX_FIRST
    mixed ^= mixed >> np.uint64(27)
    mixed *= MIX_SECOND
    mixed ^= mixed >> np.uint64(31)
    return mixed


def fractions(keys: Array) -> Array:
    """A number in [0, 1) for each key."""
    return (keys >> np.uint64(40)).astype(np.float32) * np.float32(2**-24)
