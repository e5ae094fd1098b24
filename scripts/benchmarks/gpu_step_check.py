"""The checks of `scripts/gpu-check` for each variant of the packed step."""

import re
import sys
from pathlib import Path

import torch

from benchmarks import training
from benchmarks.gpu_jobs import CheckError, run_command
from benchmarks.training import Case

CHECKED_CASE = Case("small", 2048, round_updates=0, vocabulary_size=6000)
# How much more error than fairseq's own step a gradient may have.
MAX_ERROR_RATIO = 2
MAX_FLOAT32_ERROR = 1e-3
# The difference after a resume, relative to the distance that the weights moved after it.
MAX_RESUME_ERROR = 0.02
HEADERS = ["variant", "precision", "check", "result", "measurement"]


def build_variant_arguments(data_arguments: list[str], variant: str, precision: str) -> list[str]:
    device_flags = {"cpu": f"{training.CPU_FLAGS}", "fp32": ""}.get(precision, f"--{precision}")
    arguments = training.build_arguments(data_arguments, CHECKED_CASE, device_flags)
    if precision == "cpu":
        arguments += ["--max-tokens", "256"]
    return [*arguments, *training.VARIANTS[variant][1].split()]


def check_gradient(directory: Path, arguments: list[str]) -> str:
    command = [sys.executable, "-m", "benchmarks.drive_gradients", *arguments]
    output = run_command(directory, command, "errors: ")
    error, stock_error = map(float, re.search("errors: (.*)", output)[1].split())
    measurement = f"error {error:.1e}, fairseq's {stock_error:.1e}"
    if not error <= max(MAX_ERROR_RATIO * stock_error, MAX_FLOAT32_ERROR):
        raise CheckError(f"the gradient has {measurement}")
    return measurement


def check_resume(directory: Path, arguments: list[str]) -> str:
    """Compare 8 updates with a resume after the fourth, with every kind of dropout."""
    command = ["fairseq-train", *(argument for argument in arguments if argument != "--no-save")]
    command += ["--max-update", "8", "--attention-dropout", "0.1", "--activation-dropout", "0.1"]
    whole = [*command, "--save-dir", "whole", "--save-interval-updates", "4"]
    run_command(directory, whole, "using the packed step")
    middle = "whole/checkpoint_1_4.pt"
    run_command(directory, [*command, "--restore-file", middle], "@ 4 updates")
    start, expected, resumed = (
        load_weights(directory / path)
        for path in (middle, "whole/checkpoint_last.pt", "checkpoints/checkpoint_last.pt")
    )
    error = float((resumed - expected).norm() / (expected - start).norm())
    if not error <= MAX_RESUME_ERROR:
        raise CheckError(f"the resumed weights have a relative error of {error:.1e}")
    return f"error {error:.1e}" if error else "identical weights"


def load_weights(path: Path) -> torch.Tensor:
    import fairseq.checkpoint_utils  # noqa: F401  # allows the types in fairseq's checkpoints

    weights = torch.load(path)["model"]
    return torch.cat(
        [value.flatten() for name, value in weights.items() if name.endswith(".weight")]
    )


CHECKS = {"gradient": check_gradient, "resume": check_resume}


def run_step_check(
    work_directory: Path, data_arguments: list[str], variant: str, precision: str, check: str
) -> list[str]:
    """Return a row of the result table. A failure is printed, and raises nothing."""
    directory = work_directory / f"{variant}-{precision}-{check}"
    directory.mkdir()
    try:
        arguments = build_variant_arguments(data_arguments, variant, precision)
        return [variant, precision, check, "ok", CHECKS[check](directory, arguments)]
    except CheckError as error:
        print(f"{variant} in {precision}: {error}", file=sys.stderr)
        return [variant, precision, check, "FAILED", ""]
