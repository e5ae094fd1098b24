"""`fairseq-ext translate`."""

import sys
from argparse import Namespace
from typing import Any

from fairseq_ext.cli.model_arguments import add_model_arguments, load_translator

SUMMARY = "translate lines of text to standard output, in order and one for one"


def add_command(commands: Any) -> None:
    parser = commands.add_parser("translate", help=SUMMARY, description=SUMMARY)
    parser.add_argument("-s", "--source-lang", help="needed if the model has several directions")
    parser.add_argument("-t", "--target-lang", help="likewise")
    parser.add_argument("-i", "--input", default="-", help="a file (default: standard input)")
    add_model_arguments(parser)
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_ext.corpora.text_lines import read_chunks

    translator = load_translator(args)
    corpus = translator.description.corpus(translator.direction(args.source_lang, args.target_lang))
    for chunk in read_chunks(args.input):
        lines = translator.translate_lines(chunk.lines(), corpus, chunk.path, chunk.first_line)
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
        sys.stdout.buffer.flush()
