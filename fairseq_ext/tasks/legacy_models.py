"""Makes fairseq's argparse models, such as its transformer, work under Hydra."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from fairseq import models
from fairseq.dataclass.utils import omegaconf_no_object_check
from omegaconf import DictConfig, OmegaConf, open_dict

from fairseq_ext.errors import raise_all


def as_command_line_would_give(model_cfg: Any, task_options: dict[str, Any]) -> Any:
    """The namespace that `--arch` makes, which also takes the node's place in checkpoints.

    On a Hydra node, a preset's `getattr(args, name, default)` finds None and is silently lost.
    """
    if not isinstance(model_cfg, DictConfig):
        return model_cfg
    arch = model_cfg.get("_name")
    if models.ARCH_MODEL_NAME_REGISTRY.get(arch, arch) in models.MODEL_DATACLASS_REGISTRY:
        return model_cfg
    if arch not in models.ARCH_MODEL_REGISTRY:
        return model_cfg

    given = OmegaConf.to_container(model_cfg, resolve=True)
    args = Namespace(**{**_parser_defaults(_parser(arch)), **task_options, **given, "arch": arch})
    models.ARCH_CONFIG_REGISTRY[arch](args)

    root = model_cfg._get_parent()
    known = {"_name", "arch", *task_options, *preset_options(arch, task_options)[1]}
    raise_all((f"model.{key}" for key in given if key not in known), f"{arch} has no such options")
    if root is not None and root.get("model") is model_cfg:
        with omegaconf_no_object_check(), open_dict(root):
            del root["model"]
            root.model = args
    return args


def preset_options(
    arch: str, task_options: dict[str, Any] | None = None
) -> tuple[dict[str, Any], set[str]]:
    """The values that `--arch` alone gives, and the names of all the model's options."""
    parser = _parser(arch)
    preset = Namespace(**{**(task_options or {}), **_parser_defaults(parser)})
    models.ARCH_CONFIG_REGISTRY[arch](preset)
    return vars(preset), {*vars(preset), *(action.dest for action in parser._actions)}


def _parser(arch: str) -> ArgumentParser:
    parser = ArgumentParser(argument_default=SUPPRESS, add_help=False)
    models.ARCH_MODEL_REGISTRY[arch].add_args(parser)
    return parser


def _parser_defaults(parser: ArgumentParser) -> dict[str, Any]:
    return {each.dest: each.default for each in parser._actions if each.default is not SUPPRESS}
