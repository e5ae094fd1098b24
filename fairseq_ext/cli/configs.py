"""`fairseq-ext configs`."""

from pathlib import Path
from typing import Any

SUMMARY = "print the folder of the Hydra configs, for --config-dir"
FOLDER = Path(__file__).resolve().parent.parent / "configs"


def add_command(commands: Any) -> None:
    parser = commands.add_parser("configs", help=SUMMARY, description=SUMMARY)
    parser.set_defaults(run=lambda args: print(FOLDER))
