import argparse
import os
import pickle
import sys

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils
from omegaconf import OmegaConf

from fairseq_ext.errors import InputError
from fairseq_ext.tasks.saved_run import read_saved_run
from tests.commands import ROOT, shell, torchrun


def python(code, cwd):
    return shell(sys.executable, "-c", code, cwd=cwd).splitlines()


def test_other_programs_load_nothing_but_the_hook(tmp_path):
    code = (
        "import sys; print([name for name in sys.modules if 'fairseq' in name or name == 'torch'])"
    )
    assert python(code, tmp_path) == ["['_fairseq_ext_hook']"]


@pytest.mark.parametrize("user_dir", ["fairseq_ext", ROOT / "fairseq_ext"], ids=["name", "path"])
def test_the_user_dir_registers_even_if_the_package_was_imported(tmp_path, user_dir):
    code = f"""
import argparse, dataclasses, sys
original = dataclasses.dataclass
import torch.jit
vars(torch.jit).pop("script", None)  # as in torch 2.16
from fairseq import tasks, utils
from fairseq.models import model_utils
assert dataclasses.dataclass is original and "fairseq_ext" not in sys.modules
import fairseq_ext.data
utils.import_user_module(argparse.Namespace(user_dir={str(user_dir)!r}))
print(tasks.get_task("multi_simple_epoch").__name__)
"""
    assert "MultiSimpleEpochTask" in python(code, tmp_path)


class RunsCode:
    def __reduce__(self):
        return os.getcwd, ()


def test_safe_loading_takes_plain_data_and_refuses_code(tmp_path):
    state = {"optimizer_history": [{"lr_scheduler_state": {}}], "extra_state": {}}
    plain = [argparse.Namespace(a=1), np.arange(3), np.float64(2)]
    torch.save({**state, "plain": plain}, tmp_path / "plain.pt")
    assert checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "plain.pt"))["plain"][2] == 2
    torch.save({**state, "code": RunsCode()}, tmp_path / "code.pt")
    with pytest.raises(Exception, match="Weights only load failed"):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "code.pt"))


@pytest.mark.skipif(torch.__version__ < "2.16", reason="this torch loads the old format")
def test_only_a_file_of_the_old_format_is_told_to_convert(tmp_path):
    torch.save({}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    (tmp_path / "page.pt").write_text("<html>")
    for load in (checkpoint_utils.load_checkpoint_to_cpu, read_saved_run):
        for name in ("old.pt", "page.pt"):
            with pytest.raises((pickle.UnpicklingError, InputError)) as refusal:
                load(str(tmp_path / name))
            assert ("convert it: " in str(refusal.value)) == (name == "old.pt")


def test_logs_that_cannot_be_summed_are_gathered_on_cpu():
    code = """
import torch
from fairseq.distributed import utils
torch.distributed.init_process_group("gloo")
print("gathered", utils.all_gather_list({"rank": torch.distributed.get_rank()}))
torch.distributed.destroy_process_group()
"""
    assert "[{'rank': 0}, {'rank': 1}]" in shell(*torchrun(2, "python"), "-c", code)


def test_a_config_takes_a_copy_of_a_value_and_not_of_its_neighbours(monkeypatch):
    first, second = OmegaConf.create({"a": {"b": "${c}"}, "c": 1}), OmegaConf.create({"c": 2})
    monkeypatch.setitem(vars(first), "cannot_be_copied", (each for each in ()))
    second.a = first.a
    assert (first.a.b, second.a.b) == (1, 2)
