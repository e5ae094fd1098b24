import itertools
import shutil
from dataclasses import fields

import pytest
import yaml
from fairseq.dataclass.initialize import add_defaults, hydra_init
from fairseq.tasks import TASK_DATACLASS_REGISTRY, setup_task
from hydra.core.global_hydra import GlobalHydra
from hydra.experimental import compose, initialize_config_dir

import fairseq_ext.tasks  # noqa: F401
from tests.commands import BIN, ROOT, checkpoint, lines_of, run, shell, task_flags
from tests.corpus import PAIRS, write_features, write_text_corpus
from tests.driving import OURS, STOCK

CONFIGS = ROOT / "configs"
COMMAND = ["--config-dir", CONFIGS, "--config-name", "multilingual"]


def choices(group):
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def composed(name, *overrides):
    hydra_init(name)
    GlobalHydra.instance().clear()
    with initialize_config_dir(str(CONFIGS)):
        cfg = compose(name, list(overrides))
    add_defaults(cfg)
    return cfg


@pytest.mark.parametrize(
    ("hardware", "sampling"), list(zip(choices("hardware"), itertools.cycle(choices("sampling"))))
)
def test_hardware_and_sampling_configs_compose(data, hardware, sampling):
    cfg = composed(
        "multilingual",
        f"hardware={hardware}",
        f"sampling={sampling}",
        f"task.data={data}",
        f"task.lang_pairs=[{PAIRS}]",
    )
    assert setup_task(cfg.task).sampling.method == sampling
    assert cfg.common.fp16 == (hardware != "cpu")
    assert cfg.dataset.required_batch_size_multiple == (1 if hardware == "cpu" else 8)


@pytest.mark.parametrize(
    ("model", "width"), [("tiny", 64), ("small", 128), ("base", 512), ("big", 1024)]
)
def test_model_presets_build(data, model, width):
    overrides = [
        f"model={model}",
        f"task.data={data}",
        "task.lang_pairs=en-de",
        "task.max_source_positions=77",
    ]
    cfg = composed("multilingual", *overrides, "+" * (model != "small") + "model.encoder_layers=1")
    built = setup_task(cfg.task).build_model(cfg.model)
    assert (built.decoder.embed_dim, len(built.encoder.layers)) == (width, 1)
    assert built.max_positions() == (77, 1024)


@pytest.mark.parametrize("name", choices("task"))
def test_task_configs_list_every_option(name):
    listed = yaml.safe_load((CONFIGS / "task" / f"{name}.yaml").read_text())
    options = fields(TASK_DATACLASS_REGISTRY[listed["_name"]])
    assert set(listed) == {option.name for option in options if "otherwise" not in option.metadata}


def test_the_cpu_config_trains_from_relative_paths_resumes_and_decodes(data, tmp_path):
    shutil.copytree(data, tmp_path / "bin")
    line = [*COMMAND, "hardware=cpu", "model=tiny", "task.data=bin", f"task.lang_pairs=[{PAIRS}]"]
    line += ["checkpoint.save_dir=model"]
    shell(BIN / "fairseq-hydra-train", *line, "optimization.max_update=2", cwd=tmp_path)
    assert "@ 2 updates" in run("hydra_train", *line, "optimization.max_update=4", cwd=tmp_path)
    assert checkpoint(tmp_path / "model")["cfg"]["model"].encoder_embed_dim == 64
    flags = [
        "--path",
        tmp_path / "model/checkpoint_last.pt",
        "-s",
        "en",
        "-t",
        "de",
        "--max-len-b",
        5,
    ]
    flags += ["--encoder-langtok", "src", "--decoder-langtok"]
    ours, stock = (
        lines_of(run("generate", *task_flags(data, task), *flags)) for task in (OURS, STOCK)
    )
    assert len(ours) == 12
    assert ours == stock


def test_mistakes_are_reported_plainly(data, tmp_path):
    line = [*COMMAND, "hardware=cpu", f"task.data={data}", "task.lang_pairs=en-de"]
    output = run("hydra_train", *line, "+model.dropuot=0.2", cwd=tmp_path, fails=True)
    assert "has no such options:\n  model.dropuot" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("name", ["mixed_translation", "mixed_language_model"])
def test_the_multi_corpus_configs_train(data, tmp_path, name):
    if name == "mixed_translation":
        folder, job = data, ["task.source_lang=en", "task.target_lang=de", "model=tiny"]
    else:
        folder = write_text_corpus(tmp_path / "text")
        job = ["task.tokens_per_sample=16", "model.decoder_layers=1", "model.decoder_embed_dim=16"]
    job += [f"task.data={folder}", "+task.corpora={a:.,b:.}", "+task.sampling_weights={a:3,b:1}"]
    job += ["hardware=cpu", "optimization.max_update=2"]
    assert "loss_b" in run("hydra_train", *COMMAND[:-1], name, *job, cwd=tmp_path)
    assert composed(name, "hardware=node").common.fp16


def test_the_speech_config_trains(tmp_path):
    for split in ("train", "valid"):
        write_features(tmp_path, split)
    job = ["task.data=.", "hardware=cpu", "optimization.max_update=2"]
    assert " wer " in run("hydra_train", *COMMAND[:-1], "speech", *job, cwd=tmp_path)
    assert composed("speech", "hardware=node").common.fp16
