"""The Multi30k recipe under our task and under the stock task."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev

from tabulate import tabulate

from benchmarks import training
from benchmarks.interleaving import time_interleaved
from benchmarks.multilingual import OURS, STOCK
from benchmarks.running import seconds, show
from fairseq_ext import Translator
from fairseq_ext.corpora.all_cores import usable_cores
from fairseq_ext.corpora.piece_models import load_piece_model
from fairseq_ext.errors import flag
from fairseq_ext.sampling.length_groups import DEFAULT_GROUPS_PER_UPDATE

SEEDS = (1, 2, 3)
SHORT_UPDATES = 2000
LONG_UPDATES = 6000
PAD = 1
TARGETS = ("de", "fr", "cs")
PAIRS = ",".join(f"en-{target}" for target in TARGETS)
TASK_FLAGS = f"--lang-pairs {PAIRS} --encoder-langtok tgt --decoder-langtok --max-tokens 2048"
# What scripts/multi30k composes with Hydra, which the stock task cannot use.
RECIPE = f"""{TASK_FLAGS} --sampling-method temperature --sampling-temperature 1.5
    --arch transformer --encoder-layers 3 --decoder-layers 3 --encoder-embed-dim 128
    --encoder-ffn-embed-dim 256 --encoder-attention-heads 4 --decoder-attention-heads 4
    --dropout 0.1 --share-all-embeddings --encoder-normalize-before --decoder-normalize-before
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --optimizer adam
    --adam-betas (0.9,0.98) --lr 0.004 --lr-scheduler inverse_sqrt --warmup-updates 300
    --clip-norm 1 --no-epoch-checkpoints --num-workers 0 --distributed-world-size 1"""
ON_CPU = "--cpu --required-batch-size-multiple 1"
ON_GPU = "--fp16 --fp16-init-scale 16 --required-batch-size-multiple 8"


def recipe_folder() -> Path:
    if "MULTI30K" not in os.environ:
        sys.exit("set MULTI30K to the work folder of scripts/multi30k")
    return Path(os.environ["MULTI30K"]).resolve()


def has_gpu() -> bool:
    import torch  # not at the top, where it would count in other cases' memory

    return torch.cuda.is_available()


def run(*line: object) -> None:
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    result = subprocess.run(list(map(str, line)), env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout[-2000:] + result.stderr)


def binarized(recipe: Path) -> Path:
    """For the stock task."""
    folder, model = recipe / "binarized", load_piece_model(recipe / "joint.model")
    if not folder.exists():
        pieces = recipe / "pieces"
        shutil.rmtree(pieces, ignore_errors=True)
        pieces.mkdir()
        for path in (recipe / "text").iterdir():
            rows = model.encode(path.read_text(encoding="utf-8").split("\n")[:-1], out_type=str)
            (pieces / path.name).write_text("".join(" ".join(r) + "\n" for r in rows), "utf-8")
        for target in TARGETS:
            splits = [f"--{s}pref={pieces}/{s}.en-{target}" for s in ("train", "valid", "test")]
            run(
                *("fairseq-preprocess", "-s", "en", "-t", target, *splits, "--joined-dictionary"),
                *("--srcdict", recipe / "joint.dict.txt", "--destdir", pieces / "bin"),
            )
        (pieces / "bin").rename(folder)
    return folder


@dataclass(frozen=True)
class Run:
    """One training run of the recipe. `length_groups` is None for the default."""

    task: str
    seed: int = 1
    length_groups: int | None = None

    def get_directory(self, recipe: Path) -> Path:
        name = "stock" if self.task == STOCK else f"groups-{self.length_groups or 'default'}"
        return recipe / "quality" / f"{name}-{self.seed}"

    def find_checkpoint(self, recipe: Path, update_count: int) -> Path | None:
        return next(self.get_directory(recipe).glob(f"model/checkpoint_*_{update_count}.pt"), None)


def build_recipe_arguments(recipe: Path) -> list:
    return [binarized(recipe), *RECIPE.split(), *(ON_GPU if has_gpu() else ON_CPU).split()]


def train(recipe: Path, job: Run, update_count: int) -> Path:
    """Return the checkpoint after `update_count` updates. A shorter or interrupted run resumes."""
    if checkpoint := job.find_checkpoint(recipe, update_count):
        return checkpoint
    directory = job.get_directory(recipe)
    directory.mkdir(parents=True, exist_ok=True)
    settings = {
        "common.seed": job.seed,
        "common.log_format": "json",
        "optimization.max_update": update_count,
        "dataset.validate_interval": 1000,
        "dataset.validate_interval_updates": 200,
        "checkpoint.save_interval": 1000,
        "checkpoint.save_interval_updates": SHORT_UPDATES,
    }
    if job.task == STOCK:
        command = ["fairseq-train", *build_recipe_arguments(recipe), "--task", STOCK]
        command += ["--save-dir", directory / "model"]
        command += [f"{flag(key.partition('.')[2])}={value}" for key, value in settings.items()]
    else:
        shutil.copytree(recipe / "text", directory / "text", dirs_exist_ok=True)
        shutil.copy(recipe / "joint.model", directory)
        command = [Path(__file__).parent.parent / "multi30k", "-", directory]
        command += [f"{key}={value}" for key, value in settings.items()]
        command.append(f"task.length_groups={job.length_groups or 'null'}")
    with (directory / "train.log").open("a") as log:
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        subprocess.run(list(map(str, command)), env=environment, stdout=log, stderr=log, check=True)
    return job.find_checkpoint(recipe, update_count)


def train_and_score(recipe: Path, jobs: list[Run], update_count: int) -> list[dict[str, float]]:
    """Return each job's test BLEU, by direction and as `mean`."""
    binarized(recipe)
    with ThreadPoolExecutor(usable_cores()) as pool:
        checkpoints = list(pool.map(lambda job: train(recipe, job, update_count), jobs))
    scores = []
    for checkpoint in checkpoints:
        model = Translator(
            checkpoint, engine="ctranslate2", sentencepiece_model=recipe / "joint.model"
        )
        result = model.evaluate(recipe / "text")
        by_direction = {name: direction.bleu for name, direction in result.directions.items()}
        scores.append({**by_direction, "mean": result.bleu})
    return scores


def read_validation_losses(recipe: Path, job: Run) -> dict[int, float]:
    """Return the validation loss by update count."""
    log = (job.get_directory(recipe) / "train.log").read_text()
    records = map(json.loads, re.findall(r'\{.*"valid_loss".*\}', log))
    return {int(record["valid_num_updates"]): float(record["valid_loss"]) for record in records}


def count_updates_to_loss(losses: dict[int, float], target_loss: float) -> float:
    """Interpolate between validations. Return NaN if `target_loss` is never reached."""
    for (start, start_loss), (stop, stop_loss) in pairwise(sorted(losses.items())):
        if stop_loss <= target_loss:
            return start + (stop - start) * (start_loss - target_loss) / (start_loss - stop_loss)
    return math.nan


def measure_quality(work_directory: Path, seed: int) -> None:
    """BLEU after 2,000 updates on three seeds. It trains six models in MULTI30K, a core each."""
    jobs = [Run(task, run_seed) for task in (STOCK, OURS) for run_seed in SEEDS]
    scores = train_and_score(recipe_folder(), jobs, SHORT_UPDATES)
    rows = []
    for name in scores[0]:
        values = [score[name] for score in scores]
        stock, ours = values[: len(SEEDS)], values[len(SEEDS) :]
        summaries = [f"{fmean(runs):.2f} ± {stdev(runs):.2f}" for runs in (stock, ours)]
        rows.append([name, *summaries, f"{fmean(ours) - fmean(stock):+.2f}"])
    show("BLEU on the 2016 test set: mean and standard deviation of three seeds", rows)


def measure_time_to_quality(work_directory: Path, seed: int) -> None:
    """The time to stock's best validation loss in 6,000 updates of MULTI30K's recipe."""
    recipe = recipe_folder()
    jobs = [Run(STOCK), Run(OURS)]
    scores = [score["mean"] for score in train_and_score(recipe, jobs, LONG_UPDATES)]
    stock_losses, our_losses = (read_validation_losses(recipe, job) for job in jobs)

    # Machine noise differs between the two long runs, so updates are timed in interleaved rounds.
    arguments = [*build_recipe_arguments(recipe), "--user-dir", "fairseq_ext", "--no-save"]
    arguments += ["--disable-validation", "--reset-dataloader", "--save-dir", work_directory]
    commands = training.build_commands(arguments, ["stock", "packed"])
    for command, job in zip(commands.values(), jobs):
        command += ["--restore-file", job.find_checkpoint(recipe, SHORT_UPDATES)]
    timings = time_interleaved(
        commands, round_updates=50 if has_gpu() else 6, round_count=15
    ).values()
    stock_seconds, our_seconds = (fmean(timing.update_seconds) for timing in timings)

    rows = [
        [f"Mean BLEU after {LONG_UPDATES:,} updates", *(f"{score:.2f}" for score in scores), ""],
        seconds("An update", stock_seconds, our_seconds),
    ]
    for horizon in (SHORT_UPDATES, LONG_UPDATES):
        loss = min(value for update, value in stock_losses.items() if update <= horizon)
        stock_count = count_updates_to_loss(stock_losses, loss)
        our_count = count_updates_to_loss(our_losses, loss)
        counts = [f"{stock_count:,.0f}", f"{our_count:,.0f}", f"{stock_count / our_count:.3g}x"]
        rows.append([f"Updates to {loss:.3f}, stock's best loss in {horizon:,}", *counts])
        minutes = [stock_count * stock_seconds / 60, our_count * our_seconds / 60]
        gain = f"{minutes[0] / minutes[1]:.3g}x"
        rows.append(["Their time", *(f"{value:.1f} min" for value in minutes), gain])
    show("Time to the same validation loss, on one seed", rows)


def measure_length_groups(work_directory: Path, seed: int) -> None:
    """Validation loss and BLEU after 2,000 updates of MULTI30K's recipe, by --length-groups."""
    recipe = recipe_folder()
    jobs = [Run(OURS, length_groups=count) for count in (4, None, 16)]
    rows = [
        [
            job.length_groups or "default",
            read_validation_losses(recipe, job)[SHORT_UPDATES],
            score["mean"],
        ]
        for job, score in zip(jobs, train_and_score(recipe, jobs, SHORT_UPDATES))
    ]
    print(f"\n{tabulate(rows, ['groups', 'validation loss', 'mean BLEU'], 'github')}")


def measure_repeats(work_directory: Path, seed: int) -> None:
    """How often a batch holds a row twice, on MULTI30K's data at temperature 5."""
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    from benchmarks.drive import epoch_iterator
    from fairseq_ext.data.grouped_batches import get_length_groups

    shares = []
    for name, flags in ((STOCK, []), (OURS, [f"--length-groups={DEFAULT_GROUPS_PER_UPDATE}"])):
        line = [str(binarized(recipe_folder())), "--user-dir", "fairseq_ext", "--task", name]
        line += flags
        line += f"{TASK_FLAGS} --arch transformer --max-tokens 4096 --num-workers 0".split()
        line += ["--sampling-method", "temperature", "--sampling-temperature", "5"]
        cfg = convert_namespace_to_omegaconf(
            options.parse_args_and_arch(options.get_training_parser(), line)
        )
        rows = copies = 0
        for batch in epoch_iterator(tasks.setup_task(cfg.task), cfg, 1, load=True):
            pairs = {
                (str(source[source != PAD].tolist()), str(target[target != PAD].tolist()))
                for group in get_length_groups(batch)
                for source, target in zip(group["net_input"]["src_tokens"], group["target"])
            }
            rows += batch["nsentences"]
            copies += batch["nsentences"] - len(pairs)
        shares.append(f"{copies / rows:.1%}")
    show("Rows of an epoch", [["that repeat an earlier row of their batch", *shares, ""]])


CASES = [measure_quality, measure_time_to_quality, measure_length_groups, measure_repeats]
