import re
import shlex
import shutil

import fairseq
import numpy as np
import pytest
import torch

from fairseq_ext.errors import InputError
from tests.commands import BIN, checkpoint, lines_of, run, shell, task_flags, torchrun, weights
from tests.corpus import write_features, write_rows
from tests.driving import assert_same, epoch_batches, loaded_task, times_seen
from tests.examples import blocks

TASK = {"task": "extracted_features", "pairs": None}
MODEL = ["--arch", "conv_ctc", "--conv-layers", 2, "--conv-dim", 32, "--criterion", "ctc"]
ADAM = ["--optimizer", "adam", "--lr", 0.01, "--max-tokens", 200]
EXACT = ["--optimizer", "sgd", "--lr", 0.01, "--dropout", 0, "--feature-dropout", 0]


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    for split, rows in (("train", 100), ("valid", 21), ("test", 22)):
        write_features(folder, split, rows)
    return folder


def line(data, save_dir, *flags):
    quiet = ["--no-epoch-checkpoints", "--log-format", "simple", "--aux-target-postfix", "km"]
    return [*task_flags(data, **TASK), *MODEL, *quiet, "--save-dir", save_dir, *flags]


def test_learns_resumes_decodes_and_scores(features, tmp_path):
    output = run("train", *line(features, tmp_path / "whole", *ADAM, "--max-update", 120))
    assert float(re.findall(r"uer ([\d.]+) \| wer [\d.]+", output)[-1]) < 10
    for stop in (31, 120):
        run("train", *line(features, tmp_path / "broken", *ADAM, "--max-update", stop))
    assert_same(weights(tmp_path / "broken"), weights(tmp_path / "whole"))

    model = tmp_path / "whole/checkpoint_last.pt"
    flags = ["--path", f"{model}:{model}", "--scoring", "wer", "--post-process", "letter"]
    decoded = run("generate", *task_flags(features, **TASK), *flags, "--gen-subset", "valid")
    in_validation = float(re.findall(r"\| wer ([\d.]+)", output)[-1])
    assert float(re.search(r"WER: ([\d.]+)", decoded)[1]) == pytest.approx(in_validation, abs=0.01)

    unlabelled = shutil.copytree(features, tmp_path / "new", ignore=shutil.ignore_patterns("*.ltr"))
    flags = [*task_flags(unlabelled, **TASK), "--path", model]
    assert len(lines_of(run("generate", *flags))) == 22
    assert "does not support:\n  --nbest" in run("generate", *flags, "--nbest", 2, fails=True)
    assert "validation needs labels" in run("validate", *flags, "--max-tokens", 200, fails=True)

    speech = np.load(features / "test.npy")[:30]
    for split, frames in (("silent", speech), ("narrow", speech[:, :5])):
        np.save(unlabelled / f"{split}.npy", frames)
        (unlabelled / f"{split}.lengths").write_text("0\n30\n")
    assert lines_of(run("generate", *flags, "--gen-subset", "silent", "--batch-size", 1))[0] == ""
    assert "and the model takes 12" in run("generate", *flags, "--gen-subset", "narrow", fails=True)


def test_a_mix_file_weighs_feature_sets_in_batches_bounded_by_frames(features, tmp_path):
    write_features(tmp_path / "noisy", rows=20, dtype=np.float16)
    mix = tmp_path / "mix.yaml"
    mix.write_text(
        f"corpora: [{{path: {features}, weight: 2}}, {{name: noisy, path: noisy, weight: 1}}]"
    )
    task = loaded_task(mix, "--half-features", **TASK)
    batches = epoch_batches(task, max_tokens=150)
    assert [(seen.sum(), np.ptp(seen)) for seen in times_seen(task, batches)] == [(100, 0), (50, 1)]
    assert max(batch["net_input"]["padding_mask"].numel() for batch in batches) <= 150
    assert batches[0]["net_input"]["features"].dtype == torch.float16

    write_features(tmp_path / "noisy", rows=20, width=7)
    with pytest.raises(InputError, match=r"has 12 features a frame.* but .*noisy/train has 7"):
        loaded_task(mix, **TASK)


def test_a_weighted_set_with_no_usable_utterance_is_refused(features, tmp_path):
    write_features(tmp_path, shortest=30)
    flags = ["--corpora", f"a={features},long=.", "--sampling-weights", "{'a': 1, 'long': 1}"]
    with pytest.raises(InputError, match=r"long has a weight, but .*train\.lengths has no"):
        loaded_task(tmp_path, *flags, "--max-length", 20, **TASK)


def test_labels_that_cannot_be_aligned_are_named(tmp_path):
    write_features(tmp_path, rows=2)
    (tmp_path / "train.ltr").write_text(
        "a\n" + "a " * int((tmp_path / "train.lengths").read_text().split()[1])
    )
    with pytest.raises(InputError, match=r"train\.ltr, line 2: more labels than frames"):
        loaded_task(tmp_path, **TASK)


def test_blank_rows_count_for_nothing(features, tmp_path):
    flags = [
        *EXACT,
        "--max-tokens",
        6000,
        "--required-batch-size-multiple",
        1,
        "--max-update",
        2,
        "--sentence-avg",
    ]
    run("train", *line(features, tmp_path / "plain", *flags))
    run("train", *line(features, tmp_path / "fixed", *flags, "--num-batch-buckets", 1))
    torch.testing.assert_close(weights(tmp_path / "fixed"), weights(tmp_path / "plain"))
    batches = epoch_batches(loaded_task(features, "--num-batch-buckets", 3, **TASK))
    assert (
        len({(*batch["net_input"]["features"].shape, *batch["target"].shape) for batch in batches})
        == 3
    )


def test_two_ranks_equal_one_at_an_uneven_tail(features, tmp_path):
    flags = [*EXACT, "--batch-size", 16, "--required-batch-size-multiple", 1, "--max-epoch", 1]
    run("train", *line(features, tmp_path / "one", *flags, "--update-freq", 4))
    shell(*torchrun(2), *line(features, tmp_path / "two", *flags, "--update-freq", 2))
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"))


def test_wav2vec_u_trains_with_its_own_model_and_config(features, tmp_path):
    (tmp_path / "text").mkdir()
    shutil.copy(features / "dict.ltr.txt", tmp_path / "text/dict.txt")
    write_rows(tmp_path / "text/train", [[4, 5, 6, 7, 2], [8, 5, 4, 2]] * 9)
    line = blocks("features")[-1][1].replace("\\\n", "").replace("/abs/features", str(features))
    line = line.replace("FAIRSEQ", fairseq.__path__[0]).replace("/abs/phones", f"{tmp_path}/text")
    program, *arguments = shlex.split(line)
    output = shell(
        *(BIN / program, *arguments, "task.labels=ltr", "common.tensorboard_logdir=null"),
        *("model.input_dim=12", "dataset.batch_size=16", "dataset.num_workers=1"),
        *("optimization.max_update=4", "hydra.run.dir=."),
        cwd=tmp_path,
    )
    assert "fairseq_ext.corpora.features" in output
    assert "valid_uer" in output
    assert checkpoint(tmp_path)["optimizer_history"][-1]["num_updates"] == 4
