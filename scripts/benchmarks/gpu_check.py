"""What scripts/gpu-check runs."""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from tabulate import tabulate

from benchmarks import gpu_jobs, gpu_step_check, training
from benchmarks.interleaving import time_interleaved
from benchmarks.training import Case
from fairseq_ext.corpora.all_cores import usable_cores

STEP_VARIANTS = ["packed", "graphs", "compiled", "graphs, compiled"]
# With less memory than this, one variant is timed at a time and with smaller batches.
LARGE_GPU_BYTES = 70 * 2**30
WORKER_TIMEOUT = 240


def list_precisions(args: argparse.Namespace) -> list[str]:
    if args.cpu:
        return ["cpu"]
    return ["fp16", "bf16"] if torch.cuda.is_bf16_supported(including_emulation=False) else ["fp16"]


def check_steps(work_directory: Path, args: argparse.Namespace) -> list[list[str]]:
    data_arguments = training.write_training_data(
        work_directory, gpu_step_check.CHECKED_CASE, 5000, seed=0
    )
    variants = STEP_VARIANTS[:1] if args.cpu else STEP_VARIANTS
    precisions = list_precisions(args)
    # A resume takes two processes, so the variants alternate between the precisions.
    jobs = [
        (variant, precisions[index % len(precisions)], "resume")
        for index, variant in enumerate(reversed(variants))
    ]
    jobs += [(variant, precision, "gradient") for variant in variants for precision in precisions]
    if not args.cpu:
        jobs += [(variant, "fp32", "gradient") for variant in variants[:2]]
    with ThreadPoolExecutor(args.jobs) as pool:
        return list(
            pool.map(
                lambda job: gpu_step_check.run_step_check(work_directory, data_arguments, *job),
                jobs,
            )
        )


def time_variants(work_directory: Path, args: argparse.Namespace) -> list[list[str]]:
    """Time on one device, as each of several ranks would run."""
    variants = ["stock", "transformers", *STEP_VARIANTS]
    if args.cpu:
        cases = [Case("narrow", 256, round_updates=1, vocabulary_size=1000)]
        variants = variants[:3]
        is_concurrent = True
    else:
        is_large = torch.cuda.get_device_properties(0).total_memory > LARGE_GPU_BYTES
        is_concurrent = is_large and args.jobs > 1
        models = ["base", "big"] if is_large else ["base"]
        cases = [Case(model, 8192 if is_large else 4096, round_updates=25) for model in models]
    # Each cohort's processes share the GPU's memory. The peers need the most.
    cohorts = [variants[:2], variants[2:]] if is_concurrent else [[name] for name in variants]
    rows = []
    for case in cases:
        data_arguments = training.write_training_data(
            work_directory, case, 2000 if args.cpu else 300_000, 0
        )
        device_flags = training.CPU_FLAGS if args.cpu else "--fp16"
        arguments = training.build_arguments(data_arguments, case, device_flags)
        timings = {}
        for cohort in cohorts:
            commands = training.build_commands(arguments, cohort)
            timings |= time_interleaved(commands, case.round_updates, 3, WORKER_TIMEOUT)
        rows += training.format_timings(case.format_name(), timings)
    return rows


def check_configs(work_directory: Path, args: argparse.Namespace) -> list[list[str]]:
    gpu_jobs.write_data(work_directory)
    jobs = [(name, precision) for name in gpu_jobs.JOBS for precision in list_precisions(args)]
    with ThreadPoolExecutor(args.jobs) as pool:
        return list(pool.map(lambda job: gpu_jobs.check_job(work_directory, *job), jobs))


SECTIONS = {
    "steps": (check_steps, gpu_step_check.HEADERS),
    "timing": (time_variants, training.HEADERS),
    "configs": (check_configs, gpu_jobs.HEADERS),
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/gpu-check")
    parser.add_argument("--cpu", action="store_true", help="a small run without a GPU")
    parser.add_argument(
        "--jobs", type=int, default=min(usable_cores(), 8), help="at once; 1 for exclusive GPUs"
    )
    parser.add_argument("--only", action="append", choices=SECTIONS, help="may be repeated")
    args = parser.parse_args()
    if not args.cpu and not torch.cuda.is_available():
        sys.exit("torch sees no GPU; run `fairseq-ext doctor`, or pass --cpu")
    devices = "the CPU"
    if not args.cpu:
        devices = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    print(f"torch {torch.__version__} on {devices}", flush=True)

    start_time = time.perf_counter()
    has_failure = False
    with tempfile.TemporaryDirectory(prefix="fairseq-ext-gpu-check") as name:
        work_directory = Path(name)
        os.environ.update(XDG_CACHE_HOME=str(work_directory / "cache"), OMP_NUM_THREADS="1")
        for section in dict.fromkeys(args.only or SECTIONS):
            run_section, headers = SECTIONS[section]
            rows = run_section(work_directory, args)
            has_failure |= any("FAILED" in row for row in rows)
            print(f"\n{tabulate(rows, headers, disable_numparse=True)}")
            print(f"\n{time.perf_counter() - start_time:.0f} s so far", flush=True)
    sys.exit(has_failure)


if __name__ == "__main__":
    main()
