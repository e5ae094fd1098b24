"""Each feature through each interface, as whole processes, on inputs of three sizes."""

import os
import shlex
import subprocess
import sys
from itertools import islice
from pathlib import Path

from tabulate import tabulate

from benchmarks.quality import recipe_folder
from benchmarks.text_corpus import write_text
from fairseq_ext.cli.configs import FOLDER

PAIRS = (1000, 100_000, 1_000_000)
SENTENCES = (3, 300, 3000)
PYTHON_LOADER = """import fairseq_ext.data as d
pieces = d.SentencePieceTokenizer("joint.model")
rows = d.ParallelDataset("train.en-de.en", "train.en-de.de", pieces, 0, 200)
next(iter(rows.get_loader(128, [1], shuffle=True, batching="random")))"""
PYTHON_TRANSLATOR = """import fairseq_ext
translator = fairseq_ext.Translator("model.pt", engine="ctranslate2")
translator.translate(open("test.en-de.en"), "en", "de")"""
# A process inherits its parent's peak memory, so a small one starts the command.
MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
took, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"{took:.2f} s, {peak / 1024:.0f} MB", end="")"""


def measured(folder: Path, line: str) -> str:
    """The time, and the peak resident memory of the largest process, with its mapped files."""
    command = [sys.executable, "-c", MEASURE, *shlex.split(line)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr[-3000:])
    return result.stdout


DATA = """. --lang-pairs en-de,de-en --decoder-langtok --max-tokens 512
    --bpe sentencepiece --sentencepiece-model joint.model"""
TRAIN = f"""fairseq-train {DATA} --user-dir fairseq_ext --task multi_simple_epoch
    --arch transformer_tiny --optimizer adam --disable-validation --cpu"""
HYDRA = """--config-name multilingual model=tiny hardware=cpu task.data=.
    task.lang_pairs=[en-de,de-en] +bpe=sentencepiece bpe.sentencepiece_model=joint.model
    dataset.disable_validation=true dataset.max_tokens=512 optimization.max_update=1
    checkpoint.save_dir=hydra"""
VOCAB = "fairseq-ext vocab . joint --lang-pairs en-de --size 8000"
TRANSLATE = "fairseq-ext translate model.pt -s en -t de -i test.en-de.en"
DECODE = "model.pt -s en -t de --user-dir fairseq_ext --task multi_simple_epoch --cpu"
COMMANDS = {
    "`vocab`, BPE from at most 100,000 lines": f"{VOCAB} --model-type bpe --sentences 100000",
    "`fairseq-train`, one update, first run": f"{TRAIN} --max-update 1",
    "`fairseq-train`, resumed for one more": f"{TRAIN} --max-update 2",
    "`fairseq-hydra-train`, one update": f"fairseq-hydra-train --config-dir configs {HYDRA}",
    "`inspect`": f"fairseq-ext inspect {DATA}",
    "`inspect`, Hydra config": f"fairseq-ext inspect {HYDRA}",
    "`inspect --plot`": f"fairseq-ext inspect {DATA} --plot mix.png",
    "`inspect --show 100`": f"fairseq-ext inspect {DATA} --show 100",
    "`ParallelDataset`, first batch": f"python -c '{PYTHON_LOADER}'",
    "`fairseq-generate`": f"fairseq-generate . --path {DECODE} --max-tokens 2048",
    "`translate`": TRANSLATE,
    "`translate`, CTranslate2": f"{TRANSLATE} --engine ctranslate2",
    "`Translator`, CTranslate2": f"python -c '{PYTHON_TRANSLATOR}'",
    "`evaluate`, CTranslate2": "fairseq-ext evaluate model.pt . --engine ctranslate2",
    "`cache`": "fairseq-ext cache",
}


def interfaces(work: Path, seed: int) -> None:
    """Whole processes on tiny, usual and large inputs. Decoding takes MULTI30K's model."""
    recipe = recipe_folder()
    model = recipe / "model/checkpoint_last.pt"
    os.environ["XDG_CACHE_HOME"] = str(work / "cache")
    rows = {name: [name] for name in COMMANDS}
    for pairs, sentences in zip(PAIRS, SENTENCES):
        folder = write_text(work / str(pairs), pairs, seed)[0].parent
        (folder / "model.pt").symlink_to(model)
        (folder / "configs").symlink_to(FOLDER)
        for language in ("en", "de"):
            with (recipe / f"text/train.en-de.{language}").open("rb") as lines:
                (folder / f"test.en-de.{language}").write_bytes(b"".join(islice(lines, sentences)))
        measured(folder, f"{TRANSLATE} --engine ctranslate2")  # converts the model
        for name, line in COMMANDS.items():
            rows[name].append(measured(folder, line))
    for name in ("--help", "doctor"):
        rows[name] = [f"`{name}`", measured(work, f"fairseq-ext {name}")]
    sizes = [
        f"{pairs:,} pairs or {sentences:,} sentences" for pairs, sentences in zip(PAIRS, SENTENCES)
    ]
    print(tabulate(rows.values(), ["", *sizes], "github"))


CASES = [interfaces]
