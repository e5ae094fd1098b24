"""No option of the stock task is missing, and none is taken without being read."""

import argparse
import re
from dataclasses import fields

from fairseq.dataclass.configs import DatasetConfig
from fairseq.tasks import get_task

import fairseq_ext.tasks  # noqa: F401
from tests.commands import ROOT
from tests.driving import OURS, STOCK


def actions_of(task):
    parser = argparse.ArgumentParser(add_help=False)
    get_task(task).add_args(parser)
    return {action.dest: action for action in parser._actions}


def test_every_stock_option_exists_with_its_spellings_and_is_read():
    ours = actions_of(OURS)
    source = "".join(path.read_text() for path in (ROOT / "fairseq_ext/tasks").glob("*.py"))
    for name, action in actions_of(STOCK).items():
        assert set(action.option_strings) <= set(ours[name].option_strings)
        assert re.search(rf"cfg\.{name}\b", source), f"{name} is never read"
        # These have no default of their own, to tell them from values that were given.
        if name not in ("data", "sampling_temperature", "lang_tok_style", "langtoks_specs"):
            assert str(ours[name].default) == str(action.default), name


def test_the_manual_covers_every_stock_and_dataset_option():
    manual = (ROOT / "docs/moving-from-stock.md").read_text()
    names = [*actions_of(STOCK), *(option.name for option in fields(DatasetConfig))]
    flags = ["--" + name.replace("_", "-") for name in names if name not in ("data", "_name")]
    assert [flag for flag in flags if f"`{flag}`" not in manual] == []
