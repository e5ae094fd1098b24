"""Times training processes in interleaved rounds, so that machine noise affects all equally.

A worker trains for some updates, prints their measurements, and waits for a line on its standard
input. Its first round is a warm-up, which all workers take at once.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median

RESULT_PREFIX = "round: "
ROUND_UPDATES_VARIABLE = "BENCHMARK_ROUND_UPDATES"


class RoundTimer:
    """The worker's side. Call `record_update` after each update."""

    def __init__(self) -> None:
        self._round_update_count = int(os.environ[ROUND_UPDATES_VARIABLE])
        self._start_round()

    def _start_round(self) -> None:
        self._update_count = 0
        self._token_count = 0
        self._start_time = time.perf_counter()

    def record_update(self, token_count: int) -> None:
        import torch  # not at the top, where it would count in the parent's memory

        self._update_count += 1
        self._token_count += token_count
        if self._update_count < self._round_update_count:
            return
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            peak_bytes = torch.cuda.memory_reserved()
        seconds = time.perf_counter() - self._start_time
        result = {"tokens": self._token_count, "seconds": seconds, "peak_bytes": peak_bytes}
        print(RESULT_PREFIX + json.dumps(result), flush=True)
        if not os.read(0, 1):  # multiprocessing replaces sys.stdin in a spawned rank
            os._exit(0)
        self._start_round()


@dataclass
class Timing:
    """The measurements of one worker. `token_rates` is empty if it failed."""

    token_rates: list[float] = field(default_factory=list)  # target tokens a second in each round
    update_seconds: list[float] = field(default_factory=list)  # the mean in each round
    warm_up_seconds: float = 0.0
    peak_bytes: int = 0

    def format_gain(self, baseline: "Timing") -> str:
        """Return the median and the range of the ratios of corresponding rounds."""
        ratios = [rate / base for rate, base in zip(self.token_rates, baseline.token_rates)]
        if not ratios:
            return ""
        return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


class _Worker:
    def __init__(self, command: list, round_updates: int, timeout: int) -> None:
        self.command = list(map(str, command))
        self.timing = Timing()
        self.has_failed = False
        self._round_updates = round_updates
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            ["timeout", "--verbose", str(timeout), *self.command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env={"OMP_NUM_THREADS": "1", **os.environ, ROUND_UPDATES_VARIABLE: str(round_updates)},
        )

    def read_result(self) -> dict | None:
        for line in self._process.stdout:
            if line.startswith(RESULT_PREFIX):
                return json.loads(line.removeprefix(RESULT_PREFIX))
        self._process.wait()
        self._log.seek(0)
        print(f"{' '.join(self.command)}\nfailed:\n{self._log.read()[-3000:]}", file=sys.stderr)
        self.has_failed = True
        self.timing = Timing()
        return None

    def run_round(self) -> None:
        with suppress(BrokenPipeError):  # `read_result` reports why the process ended
            os.write(self._process.stdin.fileno(), b"\n")
        if result := self.read_result():
            self.timing.token_rates.append(result["tokens"] / result["seconds"])
            self.timing.update_seconds.append(result["seconds"] / self._round_updates)
            self.timing.peak_bytes = max(self.timing.peak_bytes, result["peak_bytes"])

    def stop(self) -> None:
        self._process.communicate()
        self._log.close()


def time_interleaved(
    commands: dict[str, list], round_updates: int, round_count: int, timeout: int = 3600
) -> dict[str, Timing]:
    """Run each of `commands` for `round_count` timed rounds. A failure stops no other command."""
    workers = {name: _Worker(command, round_updates, timeout) for name, command in commands.items()}
    for worker in workers.values():
        if result := worker.read_result():
            worker.timing.warm_up_seconds = result["seconds"]
    for _ in range(round_count):
        for worker in workers.values():
            if not worker.has_failed:
                worker.run_round()
    for worker in workers.values():
        worker.stop()
    return {name: worker.timing for name, worker in workers.items()}
