"""Runs fairseq's commands, each in a new process."""

import importlib
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from tests.corpus import PAIRS
from tests.driving import OURS

ROOT = Path(__file__).parent.parent
PLUGIN = ROOT / "tests/user_plugin"
BIN = Path(sys.executable).parent
SMALL_MODEL = [
    *("--arch", "transformer_tiny", "--decoder-layers", 1),
    *("--optimizer", "adam", "--lr", 0.003, "--max-tokens", 256, "--log-format", "simple"),
    *("--no-epoch-checkpoints", "--cpu"),
]
SMALL_LANGUAGE_MODEL = [
    "--arch",
    "transformer_lm",
    "--decoder-embed-dim",
    16,
    "--decoder-ffn-embed-dim",
    32,
]

# Forking from a server that has imported fairseq saves seconds a command.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["fairseq_cli.train", "torch._dynamo", __name__])


def _main(module, arguments, output, given, folder, environment):
    os.chdir(folder)
    os.environ.update(environment)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    sys.stdin = Path(given).open(encoding="utf-8")  # noqa: SIM115
    sys.argv = [module, *arguments]
    try:
        importlib.import_module(module).cli_main()
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


def run(command, *arguments, stdin="", fails=False, cwd="."):
    """The output of `fairseq-COMMAND`, or of the module of that name."""
    module = command if "." in command else f"fairseq_cli.{command}"
    with tempfile.TemporaryDirectory() as scratch:
        output, given = Path(scratch, "output"), Path(scratch, "input")
        output.touch()
        given.write_text(stdin, encoding="utf-8")
        job = module, [*map(str, arguments)], output, given, Path(cwd).resolve(), dict(os.environ)
        process = _context.Process(target=_main, args=job)
        process.start()
        process.join(240)
        process.kill()
        text = output.read_text(encoding="utf-8")
    assert process.exitcode is not None
    assert (process.exitcode != 0) == fails, text[-5000:]
    return text


def task_flags(data, task=OURS, pairs=PAIRS):
    ours = [] if task.startswith(("translation", "language_mod")) else ["--user-dir", "fairseq_ext"]
    return [data, *ours, "--task", task, *(["--lang-pairs", pairs] if pairs else [])]


def train(data, save_dir, *flags, task=OURS, pairs=PAIRS, model=(), **named):
    line = [*task_flags(data, task, pairs), *SMALL_MODEL, *model, "--save-dir", save_dir, *flags]
    return run("train", *line, "--distributed-world-size", 1, **named)


def shell(*arguments, **named):
    """The output of an installed program, started as a user starts it."""
    result = subprocess.run(
        [*map(str, arguments)], capture_output=True, text=True, timeout=300, check=False, **named
    )
    assert result.returncode == 0, (result.stdout + result.stderr)[-5000:]
    return result.stdout + result.stderr


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def torchrun(ranks, program="fairseq-train"):
    return [
        *(BIN / "torchrun", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1"),
        *("--master-port", free_port(), "--no-python", BIN / program),
    ]


def checkpoint(save_dir):
    return torch.load(Path(save_dir) / "checkpoint_last.pt")


def weights(save_dir):
    """Without the buffers that fairseq never initializes."""
    return {k: v for k, v in checkpoint(save_dir)["model"].items() if "_float_tensor" not in k}


def lines_of(output, letter="H"):
    """The last field of the output lines with this letter, in the order of their ids."""
    found = re.findall(rf"^{letter}-(\d+)\t(?:.*\t)?(.*)$", output, re.MULTILINE)
    return [text for _, text in sorted(found, key=lambda line: int(line[0]))]
