"""The arguments that `translate` and `evaluate` share, which are `Translator`'s."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING

from fairseq_ext.translating.options import ENGINES, PRECISIONS, Options

if TYPE_CHECKING:
    from fairseq_ext.translating.translator import Translator


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="or an ensemble, as a.pt:b.pt")
    add = parser.add_argument_group("decoding").add_argument
    add("--engine", choices=ENGINES, help="default: fairseq")
    add("--device", help="auto (default), cpu, cuda or cuda:N")
    add("--precision", choices=PRECISIONS, help="default: float32")
    add("--beam", type=int, help="default: 5")
    add("--lenpen", type=float, help="above 1 favours longer translations (default: 1)")
    add("--unkpen", type=float, help="above 0 gives fewer unknown tokens")
    add("--no-repeat-ngram-size", type=int, metavar="N")
    add(
        "--max-length",
        type=int,
        help="a translation's tokens (default: 200, or thrice its source's)",
    )
    add(
        "--max-tokens",
        type=int,
        help="the source tokens in a batch (default: by engine and device)",
    )
    add("--truncate", action="store_true", help="cut a line that is too long, with a warning")
    add = parser.add_argument_group("for a checkpoint that does not hold them").add_argument
    add("--dictionary", "--fixed-dictionary", help="a file, or a folder with dict.LANG.txt")
    add("--sentencepiece-model", metavar="FILE")
    add("--langs", "--lang-dict", help="the languages in order, or a file that lists them")
    add("--user-dir", help="a plugin that defines the model")


def load_translator(args: Namespace) -> "Translator":
    from fairseq_ext.translating.translator import Translator

    names = [
        *(each.name for each in fields(Options)),
        "dictionary",
        "sentencepiece_model",
        "langs",
        "user_dir",
    ]
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    return Translator(args.checkpoint.split(os.pathsep), **given)
