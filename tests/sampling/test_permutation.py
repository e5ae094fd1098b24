import numpy as np
import pytest

from fairseq_ext.sampling.hashing import key_of, subkeys
from fairseq_ext.sampling.permutation import permute, permute_range


@pytest.mark.parametrize("size", [1, 2, 3, 5, 16, 17, 18, 65, 97, 257, 1025, 7919, 4**8 + 1])
def test_is_a_bijection(size):
    for seed in range(5):
        assert sorted(permute(np.arange(size), size, key_of(seed))) == list(range(size))


def test_each_element_follows_its_own_size_and_key():
    random = np.random.default_rng(0)
    sizes = random.integers(1, 60, 300)
    indexes, keys = random.integers(0, sizes), subkeys(key_of(0), np.arange(300))
    alone = [permute(np.arange(n), n, key)[i] for i, n, key in zip(indexes, sizes, keys)]
    assert permute(indexes, sizes, keys).tolist() == alone


@pytest.mark.parametrize("size", [2, 3, 5, 17, 23, 65])
def test_pairs_of_neighbours_land_uniformly(size):
    keys = subkeys(key_of(size), np.arange(40_000))
    first, second = (permute(np.full(len(keys), index), size, keys) for index in (0, 1))
    counts = np.bincount(first * size + second, minlength=size**2).reshape(size, size)
    counts = counts[~np.eye(size, dtype=bool)]
    chi_square, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    assert chi_square < freedom + 5 * np.sqrt(2 * freedom)


@pytest.mark.parametrize("size", [4**6 + 1, 7919, 4**8 + 1])
def test_has_the_autocorrelation_of_a_true_shuffle(size):
    values = permute(np.arange(size), size, key_of(size)).astype(float)
    for lag in (1, 2, 3, int(size**0.5), int(size**0.5) + 1):
        assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 4.5 / np.sqrt(size)


def test_spreads_over_sizes_past_32_bits():
    size = 10**10 + 19
    values = permute(np.arange(size - 20_000, size), size, key_of(1))
    assert len(set(values)) == 20_000
    assert np.histogram(values, 10, (0, size))[0].sum() == 20_000
    assert np.histogram(values, 10, (0, size))[0].min() > 1800


@pytest.mark.parametrize("size", [20_000, 4**8 + 1, 10**10 + 19])
def test_a_tabulated_range_is_the_same_permutation(size):
    expected = permute(np.arange(size - 19_000, size), size, key_of(3))
    assert (permute_range(size - 19_000, size, size, key_of(3)) == expected).all()
