import gc
import multiprocessing
import os
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext.corpora import index_cache
from fairseq_ext.corpora.cache import cached_arrays
from tests.corpus import write_corpus, write_pair, write_rows
from tests.driving import cost, epoch_batches, ids_of, loaded_task


@pytest.fixture
def builds(monkeypatch):
    """Caches even small corpora, and lists the sizes of those that are indexed."""
    sizes, build = [], index_cache.build_length_index
    monkeypatch.setattr(index_cache, "FEWEST_CACHED_ROWS", 0)
    monkeypatch.setattr(
        index_cache,
        "build_length_index",
        lambda rows, *rest: sizes.append(rows) or build(rows, *rest),
    )
    return sizes


def order(folder, *flags):
    return ids_of(epoch_batches(loaded_task(folder, *flags, pairs="en-de"))).tolist()


def entries(cache):
    return [path for path in cache.glob("*/*") if path.suffix != ".lock"]


def test_is_reused_until_lengths_could_differ(data, builds):
    assert order(data) == order(data)
    assert len(builds) == 1
    order(data, "--decoder-langtok")
    order(data, "--max-source-positions", 10)
    assert len(builds) == 3


@pytest.mark.parametrize("keep", [0, 5, 0.5, -1])
def test_a_truncated_entry_is_rebuilt(data, builds, cache, keep):
    expected = order(data)
    (entry,) = entries(cache)
    content = entry.read_bytes()
    entry.write_bytes(content[: int(len(content) * keep) if keep == 0.5 else keep])
    entry.with_suffix(".killed.draft").write_bytes(content)
    assert order(data) == expected
    assert (len(builds), entries(cache), entry.read_bytes()) == (2, [entry], content)


def test_a_corpus_rewritten_at_the_same_size_and_time_is_indexed_again(
    tmp_path, builds, cache, monkeypatch
):
    monkeypatch.setattr(index_cache, "SAMPLED_ROWS", 0)
    source, _ = write_pair(tmp_path, "train", "en-de", 300)
    order(tmp_path)
    before = {path: path.stat() for path in tmp_path.glob("train.en-de.en.*")}
    write_rows(tmp_path / "train.en-de.en", source[::-1])
    for path, status in before.items():
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert path.stat().st_size == status.st_size
    assert max(map(cost, epoch_batches(loaded_task(tmp_path, pairs="en-de")))) <= 256
    assert (len(builds), len(entries(cache))) == (2, 1)


def test_the_data_folder_is_never_written(tmp_path, builds):
    before = {
        path: path.stat().st_mtime_ns for path in [write_corpus(tmp_path), *tmp_path.iterdir()]
    }
    order(tmp_path)
    assert {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.iterdir()]} == before


def test_an_unwritable_cache_changes_nothing(data, builds, tmp_path, monkeypatch, caplog):
    expected = order(data)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert order(data) == expected
    assert "cannot write to the cache" in caplog.text


def in_processes(target, count=1):
    processes = [multiprocessing.get_context("fork").Process(target=target) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    return [process.exitcode for process in processes]


def fetch(build):
    assert cached_arrays("test", "subject", 1, build)[0].tolist() == list(range(9999))


def test_a_full_disk_leaves_nothing_behind(cache):
    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        fetch(lambda: [np.arange(9999)])

    assert in_processes(with_little_room) == [0]
    assert entries(cache) == []


def test_ranks_build_once_even_after_a_killed_builder(tmp_path):
    def build():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(0.3)
        return [np.arange(9999)]

    assert in_processes(lambda: fetch(lambda: os.kill(os.getpid(), signal.SIGKILL))) == [-9]
    assert in_processes(lambda: fetch(build), 4) == [0] * 4
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's /proc")
def test_maps_files_and_memory_stay_flat_over_shard_changes(tmp_path, builds, cache):
    shards = [write_corpus(tmp_path / str(n), {"en-de": 12 + n, "en-fr": 9}) for n in range(5)]
    task = loaded_task(":".join(map(str, shards)), pairs="en-de,en-fr")

    def usage():
        maps = Path("/proc/self/maps").read_text()
        arrays = sum(type(each).__name__ in ("Cells", "Epoch") for each in gc.get_objects())
        return (
            maps.count(str(tmp_path)),
            maps.count(str(cache)),
            len(list(Path("/proc/self/fd").iterdir())),
            arrays,
        )

    gc.collect()
    gc.disable()  # reference counts alone must free each shard
    try:
        seen = []
        for epoch in range(1, 303):
            epoch_batches(task, epoch)
            if epoch % 100 == 2:
                seen.append(usage())
    finally:
        gc.enable()
    assert len(set(seen)) == 1
    assert seen[0][:2] == (16, 2)
