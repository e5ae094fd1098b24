"""`fairseq-ext cache`."""

import time
from argparse import Namespace
from typing import Any

from fairseq_ext.errors import InputError

SUMMARY = "list the cache, or prune it; both are safe beside a running job"
DAY = 24 * 3600


def add_command(commands: Any) -> None:
    parser = commands.add_parser("cache", help=SUMMARY, description=SUMMARY)
    parser.add_argument(
        "action",
        nargs="?",
        choices=["list", "prune"],
        default="list",
        help="prune removes what is half-written, or whose source is gone",
    )
    more = parser.add_mutually_exclusive_group()
    more.add_argument(
        "--older-than", type=float, metavar="DAYS", help="also prune what no job has opened since"
    )
    more.add_argument(
        "--all", action="store_const", const=0, dest="older_than", help="prune everything"
    )
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from tqdm import tqdm

    from fairseq_ext.corpora.cache import cache_folder
    from fairseq_ext.corpora.cache_listing import entries
    from fairseq_ext.tables import table

    if args.older_than is not None and (args.action != "prune" or not args.older_than >= 0):
        raise InputError("--older-than and --all are for `cache prune`, with 0 days or more")
    now, shown = time.time(), []
    for entry in entries():
        old = args.older_than is not None and entry.last_used <= now - args.older_than * DAY
        if args.action == "list" or ((entry.orphaned or old) and entry.remove()):
            shown.append(entry)
    rows = [
        [
            entry.kind,
            (entry.source + " (gone)" * entry.orphaned) if entry.source else "(not whole)",
            tqdm.format_sizeof(entry.size, "B"),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used)),
        ]
        for entry in shown
    ]
    if rows:
        print(table(["kind", "made from", "size", "last opened"], rows, text_columns=2), end="\n\n")
    where = "in" if args.action == "list" else "removed from"
    total = tqdm.format_sizeof(sum(entry.size for entry in shown), "B")
    print(f"{len(shown):,} entries of {total} {where} {cache_folder()}")
