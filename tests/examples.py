"""Reads and runs the examples of the docs."""

import re
import shlex
from pathlib import Path

from fairseq_ext.cli.configs import FOLDER
from tests.commands import ROOT, run

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page):
    """The language and text of each."""
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def run_commands(block):
    block = block.replace("\\\n", "").replace("$(fairseq-ext configs)", str(FOLDER))
    for line in block.splitlines():
        line, _, source = line.partition(" < ")
        if words := shlex.split(line, comments=True):
            name = words[0].removeprefix("fairseq-").replace("-", "_")
            stdin = Path(source).read_text("utf-8") if source else ""
            run("fairseq_ext.cli" if name == "ext" else name, *words[1:], stdin=stdin)
