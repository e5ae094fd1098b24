"""`fairseq-ext evaluate`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fairseq_ext.cli.model_arguments import add_model_arguments, load_translator

SUMMARY = "print BLEU and chrF++ for every direction of a split"


def add_command(commands: Any) -> None:
    parser = commands.add_parser("evaluate", help=SUMMARY, description=SUMMARY)
    add_model_arguments(parser)
    parser.add_argument("data", help="a data folder or a mix file, with text or binarized")
    parser.add_argument("--split", "--gen-subset", default="test", help="default: %(default)s")
    parser.add_argument("--lang-pairs", help="default: the trained directions that have the split")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_ext.tables import table

    result = load_translator(args).evaluate(args.data, args.split, args.lang_pairs)
    if args.json:
        print(json.dumps({"bleu": result.bleu, "chrf": result.chrf, **asdict(result)}, indent=2))
        return
    scores = result.directions
    rows = [
        [name, f"{each.sentences:,}", f"{each.bleu:.2f}", f"{each.chrf:.2f}"]
        for name, each in scores.items()
    ]
    rows.append(["mean", "", f"{result.bleu:.2f}", f"{result.chrf:.2f}"])
    print(table(["direction", "sentences", "BLEU", "chrF++"], rows), end="\n\n")
    signatures = [f"BLEU   {each.bleu_signature}" for each in scores.values()]
    signatures += [f"chrF++ {each.chrf_signature}" for each in scores.values()]
    print("\n".join(dict.fromkeys(signatures)))
