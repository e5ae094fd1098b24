import os
import re
import sys

from tests.commands import BIN, ROOT, shell


def test_its_cpu_mode_runs_every_check_and_times_every_variant():
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}
    output = shell(ROOT / "scripts/gpu-check", "--cpu", env=environment)
    assert len(re.findall(r"^\w+ +cpu +ok ", output, re.MULTILINE)) == 4
    assert re.search(r"^packed +cpu +resume +ok +identical weights", output, re.MULTILINE)
    assert re.search(r"^packed +cpu +gradient +ok ", output, re.MULTILINE)
    timed_variants = re.findall(r"entries +(\w+) +[\d,]+ +[\d.]+x", output)
    assert timed_variants == ["stock", "transformers", "packed"]


def test_a_failing_variant_does_not_hide_the_others(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from benchmarks.interleaving import time_interleaved

    report = """print('round: {"tokens": 6, "seconds": 2, "peak_bytes": 1}', flush=True)"""
    commands = {
        "failing": [sys.executable, "-c", f"{report}; raise SystemExit('no such kernel')"],
        "working": [sys.executable, "-c", f"import sys\n{report}\nfor _ in sys.stdin: {report}"],
    }
    timings = time_interleaved(commands, round_updates=1, round_count=2)
    assert [timing.token_rates for timing in timings.values()] == [[], [3, 3]]
    assert "no such kernel" in capsys.readouterr().err
