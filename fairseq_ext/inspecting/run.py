"""Sets up a run's task and iterator as the trainer would, from flags, Hydra or a checkpoint."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, options, tasks, utils
from fairseq.dataclass.initialize import add_defaults, hydra_init
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from hydra.errors import HydraException
from hydra.experimental import compose, initialize_config_dir
from omegaconf.errors import OmegaConfBaseException

from fairseq_ext.data.iterator import STATE_KEY, PlanIterator
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.inspecting.step_prediction import predict_packed_step
from fairseq_ext.tasks.planned_task import PlannedTask
from fairseq_ext.tasks.saved_run import read_saved_run

# Flags that follow these replace them.
USUAL_FLAGS = ["--user-dir", "fairseq_ext", "--task", "multi_simple_epoch", "--arch", "transformer"]


@dataclass(frozen=True)
class Run:
    cfg: Any
    task: PlannedTask
    iterator: PlanIterator
    updates_done: int


def config_from_flags(flags: Sequence[str]) -> Any:
    parser = options.get_training_parser()
    parser.prog, parser.usage = "fairseq-ext inspect", "%(prog)s DATA [the flags of fairseq-train]"
    try:
        args = options.parse_args_and_arch(parser, [*USUAL_FLAGS, *flags])
    except FileNotFoundError as error:
        raise InputError(f"there is no --user-dir {error}") from None
    return convert_namespace_to_omegaconf(args)


def config_from_hydra(folder: Path, name: str, overrides: Sequence[str]) -> Any:
    if not Path(folder, f"{name.removesuffix('.yaml')}.yaml").is_file():
        names = ", ".join(sorted(path.stem for path in folder.glob("*.yaml")))
        raise InputError(f"{folder} has no config {name}; it has {names or 'none'}")
    flags = (each for each in overrides if each.startswith("-"))
    raise_all(flags, "a Hydra config takes overrides, such as dataset.max_tokens=N, and no flags")
    hydra_init(name)
    try:
        with initialize_config_dir(str(folder.resolve())):
            cfg = compose(name, list(overrides))
        utils.import_user_module(cfg.common)
        add_defaults(cfg)
    except (HydraException, OmegaConfBaseException) as error:
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise InputError(f"cannot compose {name}: {error}{cause}") from None
    return cfg


def set_up(
    cfg: Any = None,
    checkpoint: str | None = None,
    world_size: int | None = None,
    epoch: int | None = None,
) -> Run:
    """With a checkpoint, the run is where it stopped. Its config and ranks are the defaults."""
    if cfg is not None:
        _check_start(cfg.checkpoint, checkpoint)
    state = None if checkpoint is None else _saved_state(checkpoint)
    if state is not None and cfg is None:
        cfg = state["cfg"]
    if checkpoint is not None and getattr(cfg.task, "finetune_from_model", None):
        cfg.task.restore_file = str(Path(checkpoint).resolve())  # the old model may be gone
    task = _task_of(cfg)
    sizes = cfg.dataset
    if sizes.max_tokens is None and sizes.batch_size is None:
        raise InputError("give --max-tokens or --batch-size")
    if state is None:  # a checkpoint stores its own length group count
        task.expects_packed_step = predict_packed_step(cfg, task)
    task.load_dataset(sizes.train_subset, combine=True)
    iterator = task.get_batch_iterator(
        task.dataset(sizes.train_subset),
        sizes.max_tokens,
        sizes.batch_size,
        utils.resolve_max_positions(task.usual_model_positions(), sizes.max_tokens),
        ignore_invalid_inputs=True,
        required_batch_size_multiple=sizes.required_batch_size_multiple,
        seed=cfg.common.seed,
        num_shards=world_size or data_ranks(cfg if state is None else state["cfg"]),
        epoch=epoch or 1,
        skip_remainder_batch=cfg.optimization.skip_remainder_batch,
        grouped_shuffling=sizes.grouped_shuffling,
    )
    if state is not None:
        iterator.load_state_dict(state["extra_state"]["train_iterator"])
    iterator.order_for(sizes.curriculum)
    return Run(cfg, task, iterator, state["optimizer_history"][-1]["num_updates"] if state else 0)


def data_ranks(cfg: Any) -> int:
    return max(cfg.distributed_training.distributed_world_size // cfg.common.model_parallel_size, 1)


def _check_start(start: Any, checkpoint: str | None) -> None:
    """These flags may tell how the checkpoint's run began, or how to go on from it."""
    restores = start.restore_file != "checkpoint_last.pt"
    if checkpoint is not None and (start.reset_dataloader or start.reset_optimizer):
        raise InputError(
            "--checkpoint follows a run as it was saved; leave out --reset-dataloader and "
            "--reset-optimizer, or leave out --checkpoint to see the data from its start"
        )
    if checkpoint is None and restores and not start.reset_dataloader:
        raise InputError(f"to follow --restore-file, pass --checkpoint {start.restore_file}")


def _saved_state(checkpoint: str) -> dict[str, Any]:
    read_saved_run(checkpoint)  # names a file that is no checkpoint
    state = checkpoint_utils.load_checkpoint_to_cpu(checkpoint)
    if STATE_KEY not in (state["extra_state"].get("train_iterator") or {}):
        raise InputError(f"{checkpoint} is from another task, and does not hold its data order")
    return state


def _task_of(cfg: Any) -> PlannedTask:
    utils.import_user_module(Namespace(user_dir=cfg.common.user_dir))
    name = getattr(cfg.task, "_name", None)
    if not issubclass(tasks.TASK_REGISTRY.get(name, object), PlannedTask):
        raise InputError(f"the task {name} is none of ours, and has no plan to inspect")
    try:
        return tasks.setup_task(cfg.task)
    except OmegaConfBaseException as error:
        raise InputError(str(error)) from None
