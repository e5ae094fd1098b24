"""`fairseq-ext inspect`."""

import json
import re
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_ext.cli import configs
from fairseq_ext.errors import InputError, printable

if TYPE_CHECKING:
    from fairseq_ext.inspecting.figures import Figures
    from fairseq_ext.inspecting.updates import ShownRow

SUMMARY = "show what a training run will do with its data, without training"
USAGE = """%(prog)s DATA [the flags of fairseq-train] [options]
       %(prog)s --config-name NAME [Hydra overrides] [options]
       %(prog)s --checkpoint FILE [options]"""


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "inspect", help=SUMMARY, description=SUMMARY, usage=USAGE, allow_abbrev=False
    )
    add = parser.add_argument
    add("--config-name", metavar="NAME", help="a Hydra config, in place of flags")
    add("--config-dir", type=Path, metavar="FOLDER", help="default: that of `fairseq-ext configs`")
    add("--checkpoint", metavar="FILE", help="follow this run's real order, from where it stopped")
    add("--world-size", type=int, metavar="N", help="the ranks (default: the run's own)")
    add("--epoch", type=int, metavar="N", help="default: 1")
    add("--json", action="store_true", help="print JSON in place of text")
    add("--plot", type=Path, metavar="FILE", help="draw shares, their schedule and lengths")
    add("--show", type=int, metavar="UPDATE", help="print this update's rows, counted from 1")
    parser.set_defaults(run=run, rest=[])


def run(args: Namespace) -> None:
    _check(args)
    if args.plot:
        try:
            from fairseq_ext.inspecting import plot
        except ModuleNotFoundError as error:
            raise InputError(
                f"{error.name} is missing; install the extra: pip install '.[plot]'"
            ) from None
        plot.check_path(args.plot)
    from fairseq_ext.inspecting import figures, updates
    from fairseq_ext.inspecting import run as runs

    cfg = None
    if args.config_name:
        cfg = runs.config_from_hydra(args.config_dir or configs.FOLDER, args.config_name, args.rest)
    elif args.rest:
        cfg = runs.config_from_flags(args.rest)
    names_ranks = re.search("distributed.world.size", " ".join(args.rest))
    world_size = args.world_size or (runs.data_ranks(cfg) if names_ranks else None)
    planned = runs.set_up(cfg, args.checkpoint, world_size, args.epoch)
    if args.show is not None:
        batches = updates.rows_of_update(planned, args.show)
        plain = [list(map(asdict, rows)) for rows in batches]
        print(
            json.dumps({"update": args.show, "batches": plain}, indent=2)
            if args.json
            else _rows(batches)
        )
        return
    found = figures.figures_of(planned.iterator)
    plain_figures = {key: value for key, value in asdict(found).items() if key != "length_counts"}
    print(json.dumps(plain_figures, indent=2) if args.json else _report(found))
    if args.plot and (mixture := planned.iterator.dataset.mixture):
        plot.draw(found, mixture, args.plot)


def _check(args: Namespace) -> None:
    if not (args.rest or args.config_name or args.checkpoint):
        raise InputError("give the data and flags of a run, --config-name or --checkpoint")
    if any(each is not None and each < 1 for each in (args.world_size, args.epoch, args.show)):
        raise InputError("--world-size, --epoch and --show start at 1")
    if args.config_dir and not args.config_name:
        raise InputError("--config-dir needs --config-name")
    if args.epoch and (args.show or args.checkpoint):
        raise InputError("--show and --checkpoint decide the epoch, so leave out --epoch")
    if args.show and args.plot:
        raise InputError("--plot draws an epoch and --show prints an update; keep one")


def _report(figures: "Figures") -> str:
    from fairseq_ext.tables import table

    rows = [
        [
            corpus.name,
            f"{corpus.rows:,}",
            f"{corpus.tokens:,}",
            ", ".join(f"{count:,} {cause}" for cause, count in corpus.filtered.items()) or "0",
            f"{corpus.row_share:.2%}",
            f"{corpus.token_share:.2%}",
            f"{corpus.passes:.2f}",
        ]
        for corpus in figures.corpora
    ]
    headers = ["corpus", "rows", "tokens", "filtered", "share of rows", "share of tokens", "passes"]
    drawn = sum(corpus.rows_drawn for corpus in figures.corpora)
    skipped = f"Batches skipped as a remainder: {figures.skipped_batches:,}.\n"
    groups = f"A batch holds up to {figures.length_groups} length groups.\n"
    return (
        f"{table(headers, rows)}\n\n"
        f"Epoch {figures.epoch} has {_count(drawn, 'row')} in "
        f"{_count(figures.batches, 'batch', 'es')}, "
        f"with {figures.padding:.2%} padding.\n"
        f"{groups if figures.length_groups > 1 else ''}"
        f"That is {_count(figures.updates, 'update')} at world size {figures.world_size} and "
        f"update frequency {figures.update_freq}.\n"
        f"{skipped if figures.skipped_batches else ''}"
        "The position limits and the budget allow rows of "
        f"{' and '.join(f'{limit:,}' for limit in figures.limits)} tokens."
    )


def _count(number: int, noun: str, ending: str = "s") -> str:
    return f"{number:,} {noun}{'' if number == 1 else ending}"


def _rows(batches: "list[list[ShownRow]]") -> str:
    lines = []
    for number, rows in enumerate(batches, start=1):
        lines.append(f"Batch {number} of {len(batches)}, {_count(len(rows), 'row')}")
        for row in rows:
            lines.append(f"  {row.corpus}  {row.place}")
            lines += [
                f"    {mark} {text}"
                for mark, text in (("S", row.source), ("T", row.target))
                if text is not None
            ]
    return "\n".join(map(printable, lines))
