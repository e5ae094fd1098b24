"""`fairseq-ext doctor`, `cache`, `--help` and `--version`."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from fairseq_ext.corpora import index_cache
from tests.commands import BIN, ROOT, run, shell
from tests.driving import assert_same, epoch_batches, loaded_task
from tests.texts import pieces


def cache_command(*arguments):
    return run("fairseq_ext.cli", "cache", *arguments)


@pytest.mark.parametrize("line", ["--help", "--version", "inspect --help", "translate --help"])
def test_help_needs_no_torch(line):
    output = shell(sys.executable, "-X", "importtime", BIN / "fairseq-ext", *line.split())
    assert "fairseq_ext.cli" in output
    assert not re.search(r"\| +(torch|numpy)$", output, re.MULTILINE)


def test_the_doctor_lists_every_fix_and_says_how_to_mend(tmp_path):
    (tmp_path / "file").touch()
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "file")}
    result = subprocess.run(
        [BIN / "fairseq-ext", "doctor"], env=environment, capture_output=True, text=True
    )
    fixes = {path.stem for path in (ROOT / "fairseq_ext/compat").glob("[a-z]*.py")}
    assert set(re.findall(r"^fix (\w+) +ok", result.stdout, re.MULTILINE)) == fixes - {
        "hook",
        "registry",
    }
    assert re.search(r"^fix safe_loading +ok +active", result.stdout, re.MULTILINE)
    assert re.search(r"^cache +WRONG", result.stdout, re.MULTILINE)
    assert "To mend: set XDG_CACHE_HOME" in result.stdout
    assert result.returncode == 1


def test_pruning_spares_what_is_in_use_and_harms_no_job(texts, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(index_cache, "FEWEST_CACHED_ROWS", 0)
    gone = shutil.copytree(texts, tmp_path / "gone")
    epoch_batches(loaded_task(gone, *pieces(texts), pairs="en-de"))
    shutil.rmtree(gone)
    job = loaded_task(texts, *pieces(texts), pairs="en-de")
    wanted = epoch_batches(job)
    listing = cache_command()
    assert f"{gone}/train.en-de.en (gone)" in listing
    assert "6 entries" in listing

    for name in ("0" * 32, "not-ours"):
        (cache / "text" / name).mkdir()
    with FileLock(cache / f"text/{'0' * 32}.lock"):
        assert "3 entries" in cache_command("prune")
    assert "1 entries" in cache_command("prune", "--older-than", 1)
    assert f"{texts}/train.en-de.de" in cache_command("prune", "--all")
    assert cache_command().startswith("0 entries")
    assert (cache / "text/not-ours").exists()
    for task in (job, loaded_task(texts, *pieces(texts), pairs="en-de")):
        for batch, before in zip(epoch_batches(task), wanted, strict=True):
            assert_same(batch, before)
