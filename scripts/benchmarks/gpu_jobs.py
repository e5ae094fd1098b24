"""The checks of `scripts/gpu-check` that train, resume and decode flag Hydra config."""

import math
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from recipes import toy_corpus

from benchmarks.multilingual import OURS
from fairseq_ext.cli.configs import FOLDER

TINY_LM = "model.decoder_layers=1 model.decoder_embed_dim=64 task.tokens_per_sample=64"
TRANSLATION_OVERRIDES = """model=tiny task.data=../text +bpe=sentencepiece
    bpe.sentencepiece_model=../joint.model task.eval_bleu=true task.eval_bleu_max_sentences=4
    +task.eval_bleu_args={max_len_b:8}"""
GENERATE = "fairseq-generate ../text -s en -t de --max-len-b 8 --task"
# For flag Hydra config: its overrides, the command that decodes, and what that must print.
JOBS = {
    "multilingual": (
        f"{TRANSLATION_OVERRIDES} task.lang_pairs=[en-de,en-fr]",
        f"{GENERATE} {OURS}",
        "BLEU4",
    ),
    "mixed_translation": (
        f"{TRANSLATION_OVERRIDES} task.source_lang=en task.target_lang=de",
        f"{GENERATE} multi_corpus",
        "BLEU4",
    ),
    "mixed_language_model": (
        f"task.data=../monolingual {TINY_LM}",
        "fairseq-eval-lm ../monolingual --task multi_corpus --tokens-per-sample 64",
        r"Perplexity: \d",
    ),
    "speech": (
        "task.data=../features",
        "fairseq-generate ../features --task extracted_features --scoring wer",
        "WER: ",
    ),
}
HEADERS = ["config", "precision", "train, resume, decode", "loss", "time"]


class CheckError(Exception):
    """A command failed, or gave an unexpected result."""


def run_command(directory: Path, command: list, expected_pattern: str) -> str:
    # fairseq retries without end after running out of memory. `timeout` stops all its ranks.
    limited = ["timeout", "--verbose", "300", *map(str, command)]
    result = subprocess.run(limited, cwd=directory, capture_output=True, text=True)
    output = result.stdout + result.stderr
    if result.returncode or not re.search(expected_pattern, output):
        raise CheckError(
            f"{' '.join(map(str, command))}\ndid not give {expected_pattern!r}:\n{output[-3000:]}"
        )
    return output


def write_data(work_directory: Path) -> None:
    toy_corpus.write_corpus(work_directory / "text")
    run_command(
        work_directory,
        ["fairseq-ext", "vocab", "text", "joint", "--lang-pairs", "en-de,en-fr"],
        "pieces",
    )
    random = np.random.default_rng(0)
    for name in ("monolingual", "features"):
        (work_directory / name).mkdir()
    words = sorted(set((work_directory / "text/train.en-de.en").read_text().split()))
    (work_directory / "monolingual/dict.txt").write_text("".join(f"{word} 1\n" for word in words))
    (work_directory / "features/dict.ltr.txt").write_text("| 1\na 1\nb 1\n")
    for split, rows in (("train", 2000), ("valid", 20), ("test", 20)):
        (work_directory / "monolingual" / split).write_bytes(
            (work_directory / f"text/{split}.en-de.en").read_bytes()
        )
        lengths = random.integers(20, 60, rows)
        np.save(
            work_directory / f"features/{split}.npy",
            random.normal(size=(lengths.sum(), 16)).astype("f4"),
        )
        (work_directory / f"features/{split}.lengths").write_text(
            "".join(f"{n}\n" for n in lengths)
        )
        (work_directory / f"features/{split}.ltr").write_text("a b |\n" * rows)


def check_job(work_directory: Path, name: str, precision: str) -> list[str]:
    overrides, decode, expected_pattern = JOBS[name]
    directory, start = work_directory / f"{name}-{precision}", time.perf_counter()
    directory.mkdir()
    command = ["fairseq-hydra-train", "--config-dir", FOLDER, "--config-name", name]
    command += overrides.split()
    command += ["hardware=node", "dataset.max_tokens=512", "common.log_format=json"]
    command += [f"common.{flag}={precision == flag}" for flag in ("fp16", "bf16", "cpu")]
    command += ["distributed_training.distributed_world_size=1"] * (precision == "cpu")
    try:
        run_command(directory, [*command, "optimization.max_update=4"], "Saved checkpoint")
        output = run_command(
            directory, [*command, "optimization.max_update=8"], r"Loaded checkpoint .* @ 4 updates"
        )
        loss = float(["nan", *re.findall(r'"valid_loss": "([^"]+)"', output)][-1])
        if not math.isfinite(loss):
            raise CheckError(f"{name} in {precision}: the validation loss is {loss}")
        model = ["--user-dir", "fairseq_ext", "--path", "checkpoints/checkpoint_last.pt"]
        # fairseq's decoding commands have no bfloat16 of their own.
        flags = {"cpu": ["--cpu"], "fp16": ["--fp16"], "bf16": []}[precision]
        run_command(
            directory, [*decode.split(), *model, "--max-tokens", 512, *flags], expected_pattern
        )
        if name == "multilingual" and precision != "cpu":
            command = ["fairseq-ext", "evaluate", model[-1], "../text", "--max-length", 8]
            run_command(
                directory,
                [*command, "--precision", {"fp16": "float16", "bf16": "bfloat16"}[precision]],
                "mean",
            )
    except CheckError as error:
        print(error, file=sys.stderr)
        return [name, precision, "FAILED", "", ""]
    return [name, precision, "ok", f"{loss:.2f}", f"{time.perf_counter() - start:.0f} s"]
