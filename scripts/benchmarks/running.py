"""Runs a benchmark's processes, and prints their figures."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tabulate import tabulate


def in_process(module: str, job: dict, cache: Path, cores: int = 1) -> dict:
    """What `python -m benchmarks.MODULE` prints for the job, on this many cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    os.sync()  # or the last run's writes would be charged to this one
    result = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{module}"],
        input=json.dumps(job),
        text=True,
        capture_output=True,
        env={**os.environ, "XDG_CACHE_HOME": str(cache), "OMP_NUM_THREADS": str(cores)},
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        check=False,
    )
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def timed(function, *arguments) -> float:
    os.sync()
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def warm(folder: Path) -> None:
    """Bring the files into the page cache, which the machine may have emptied since."""
    buffer = bytearray(2**22)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def seconds(name: str, base: float, ours: float) -> list[str]:
    return [name, f"{base:.3g} s", f"{ours:.3g} s", f"{base / ours:.3g}x"]


def rate(name: str, base: float, ours: float) -> list[str]:
    return [name, f"{base / 1e6:.3g}M", f"{ours / 1e6:.3g}M", f"{ours / base:.3g}x"]


def megabytes(name: str, base: float, ours: float) -> list[str]:
    return [name, f"{base:.0f} MB", f"{ours:.0f} MB", f"{base / max(ours, 1):.3g}x"]


def show(title: str, rows: list[list[str]], base: str = "stock", ours: str = "ours") -> None:
    table = tabulate(rows, ["", base, ours, "gain"], "github", disable_numparse=True)
    print(f"\n{title}\n\n{table}", flush=True)
