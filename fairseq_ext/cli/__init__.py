"""The `fairseq-ext` command. It imports what a subcommand needs only when that one runs."""

import argparse
import logging
import os
import sys
from importlib.metadata import version

from fairseq_ext.cli import cache, configs, doctor, evaluate, extract, inspect, translate, vocab
from fairseq_ext.errors import InputError, message_of


def cli_main() -> None:
    parser = argparse.ArgumentParser("fairseq-ext", description="Data tools for fairseq.")
    parser.add_argument("--version", action="version", version=version("fairseq-ext"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (inspect, vocab, translate, evaluate, extract, doctor, cache, configs):
        module.add_command(commands)
    args, rest = parser.parse_known_args()
    if rest and "rest" not in args:  # only some commands hand arguments on to fairseq
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.rest = rest
    # Before fairseq is imported, which would log to standard output.
    logging.basicConfig(format="fairseq-ext: %(message)s", level=logging.WARNING, force=True)
    try:
        args.run(args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os._exit(141)
    except (InputError, OSError) as error:
        sys.exit(message_of(error))
    except KeyboardInterrupt:
        sys.exit(130)
