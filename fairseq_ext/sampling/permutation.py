"""Random permutations that are computed at any index, and never listed."""

import numpy as np

from fairseq_ext.sampling.arrays import Array
from fairseq_ext.sampling.hashing import MIX_SECOND, key_of, subkeys

# Below this size a Feistel network has too few states to look random.
SMALLEST_NETWORK = 17
ROUND_MULTIPLIERS = [key_of("round", number) | np.uint64(1) for number in range(6)]
HALF = np.uint64(32)
# Small enough to stay in the CPU's cache.
CHUNK = 1 << 14


def permute(indexes: Array, sizes: Array | int, keys: Array | np.uint64) -> Array:
    """Where the permutation of `range(size)` that `key` picks sends each index.

    For one size and key, distinct indexes below the size give distinct results below it.
    """
    sizes = np.broadcast_to(sizes, indexes.shape).astype(np.uint64)
    keys = np.broadcast_to(keys, indexes.shape)
    results = indexes.astype(np.uint64)
    small = sizes < SMALLEST_NETWORK
    if not small.any():
        return _walk(results, sizes, keys).view(np.int64)
    for method, chosen in ((_rank, small & (sizes > 1)), (_walk, ~small)):
        at = np.flatnonzero(chosen)
        if len(at):
            results[at] = method(results[at], sizes[at], keys[at])
    return results.view(np.int64)


def permute_range(start: int, stop: int, size: int, key: np.uint64) -> Array:
    """`permute` of a whole range, several times faster, because each round is a table."""
    if stop - start < CHUNK:
        return permute(np.arange(start, stop), size, key)
    height, width = _grid(np.array([size], dtype=np.uint64))
    sizes = [height, width] * (len(ROUND_MULTIPLIERS) // 2)
    tables = [
        _shift(np.arange(other[0], dtype=np.uint64), key, multiplier, moved).astype(np.uint32)
        for multiplier, moved, other in zip(ROUND_MULTIPLIERS, sizes, sizes[::-1])
    ]
    columns, results = int(width[0]), np.empty(stop - start, dtype=np.int64)
    for first in range(start, stop, CHUNK):
        indexes = np.arange(first, min(first + CHUNK, stop))
        rows = indexes // columns
        moved, fixed = rows.astype(np.uint32), (indexes - rows * columns).astype(np.uint32)
        for table, moved_size in zip(tables, sizes):
            moved += table.take(fixed, mode="clip")
            np.minimum(moved, moved - np.uint32(moved_size[0]), out=moved)
            moved, fixed = fixed, moved
        results[first - start : first - start + CHUNK] = moved.astype(np.int64) * columns + fixed
    outside = np.flatnonzero(results >= size)
    results[outside] = permute(results[outside], size, key)
    return results


def _grid(sizes: Array) -> tuple[Array, Array]:
    height = np.ceil(np.sqrt(sizes)).astype(np.uint64)
    return height, (sizes + height - np.uint64(1)) // height


def _rank(indexes: Array, sizes: Array, keys: Array) -> Array:
    """Each index's rank among the hashes of all indexes, which is an exact shuffle."""
    others = np.arange(sizes.max(), dtype=np.uint64)[:, None]
    hashes = subkeys(keys, np.broadcast_to(others, (len(others), len(keys))))
    return ((hashes < subkeys(keys, indexes)) & (others < sizes)).sum(axis=0, dtype=np.uint8)


def _walk(indexes: Array, sizes: Array, keys: Array) -> Array:
    """Shuffle a nearly square grid that holds the range, again for the few that land outside."""
    height, width = _grid(sizes)
    results = _shuffle_grid(indexes, height, width, keys)
    outside = np.flatnonzero(results >= sizes)
    while len(outside):
        again = _shuffle_grid(results[outside], height[outside], width[outside], keys[outside])
        results[outside] = again
        outside = outside[again >= sizes[outside]]
    return results


def _shuffle_grid(indexes: Array, height: Array, width: Array, keys: Array) -> Array:
    """A Feistel network: each round shifts one coordinate by a hash of the other."""
    moved, fixed = np.divmod(indexes, width)
    moved_size, fixed_size = height, width
    for multiplier in ROUND_MULTIPLIERS:
        moved += _shift(fixed, keys, multiplier, moved_size)
        # Unsigned subtraction wraps, so this is the remainder without a division.
        np.minimum(moved, moved - moved_size, out=moved)
        moved, fixed, moved_size, fixed_size = fixed, moved, fixed_size, moved_size
    return moved * width + fixed


def _shift(values: Array, keys: Array | np.uint64, multiplier: np.uint64, size: Array) -> Array:
    shift = values + keys
    shift *= multiplier
    shift ^= shift >> HALF
    shift *= MIX_SECOND
    shift >>= HALF
    shift *= size
    shift >>= HALF
    return shift
