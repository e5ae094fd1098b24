"""Reads what a checkpoint says about its run: our description, or else fairseq's saved options."""

import os
import pickle
import zipfile
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import torch
from fairseq.registry import REGISTRIES

from fairseq_ext.compat import old_files
from fairseq_ext.errors import InputError
from fairseq_ext.mix.description import Description
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.from_flags import corpora_of_pairs, parse_folders
from fairseq_ext.mix.spec import MAIN
from fairseq_ext.mix.values import list_entries, names_file
from fairseq_ext.tasks.multi_simple_epoch_config import MultiSimpleEpochConfig
from fairseq_ext.tasks.text_options import given_steps
from fairseq_ext.tasks.token_options import token_settings

SIDES = {"source": "encoder", "target": "decoder"}
DESCRIPTION = "fairseq_ext_description"
# Checkpoints of 0.1.0 have this in its place.
TOKEN_SETTINGS = "fairseq_ext_token_settings"


@dataclass(frozen=True)
class SavedRun:
    path: str
    description: Description | None  # None for a task that does not translate
    task_options: dict[str, Any]
    model_options: dict[str, Any]
    embeddings: list[int | None]  # of the encoder and of the decoder

    @property
    def symbols(self) -> list[list[str]] | None:
        return self.description.symbols if self.description else None

    def dictionary_files(self) -> list[str] | None:
        """The source's and the target's file that training read, if they are still there."""
        options, files = self.task_options, []
        folders = str(options.get("data")).split(os.pathsep)
        with suppress(InputError):
            folders = list(parse_folders(str(options.get("data"))))
        for side, name in enumerate(("source_dict", "target_dict")):
            named = options.get(name) or options.get("fixed_dictionary")
            directions = self.description.directions if self.description else ()
            places = (f"{folders[0]}/dict.{direction[side]}.txt" for direction in directions)
            files.append(next(filter(names_file, [named] if named else places), ""))
        return files if all(files) else None


def read_saved_run(path: str) -> SavedRun:
    """The weights are mapped, and so are never read."""
    try:
        state = torch.load(path, "cpu", mmap=zipfile.is_zipfile(path))
        flat = _plain(state.get("args"))
        sections = {name: _plain(each) for name, each in _plain(state.get("cfg")).items()}
        weights = state["model"]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, AttributeError) as error:
        if old_files.refused_as_old(path, error):
            raise InputError(f"{path}: {old_files.ADVICE}") from None
        cause = next((line for line in str(error).split("\n") if "GLOBAL" in line), "").strip()
        raise InputError(f"{path}: not a whole fairseq checkpoint. {cause}".strip()) from None
    task, task_state = flat or sections.get("task", {}), state.get("task_state") or {}
    description: Description | None
    if DESCRIPTION in task_state:
        description = Description.from_json(task_state[DESCRIPTION])
    else:
        steps = [
            {**flat, "_name": flat.get(kind)} if flat else sections.get(kind)
            for kind in ("bpe", "tokenizer")
        ]
        description = _from_options(task, steps, task_state.get(TOKEN_SETTINGS))
    sizes = [weights.get(f"{side}.embed_tokens.weight") for side in SIDES.values()]
    embeddings = [None if each is None else len(each) for each in sizes]
    return SavedRun(path, description, task, flat or sections.get("model", {}), embeddings)


def _plain(options: Any) -> dict[str, Any]:
    return options if isinstance(options, dict) else getattr(options, "__dict__", {})


def _from_options(
    saved: dict[str, Any], steps: list[Any], token_flags: dict[str, Any] | None
) -> Description | None:
    cfg = MultiSimpleEpochConfig(
        **{
            each.name: saved[each.name]
            for each in fields(MultiSimpleEpochConfig)
            if each.name in saved
        }
    )
    if "langtoks_specs" in saved:
        languages = _languages(cfg, (token_flags or {}).get("--langs"))
        directions = _directions(cfg, languages)
        if not (languages or cfg.lang_dict):
            languages = sorted({name for direction in directions for name in direction})
        if cfg.langtoks:  # the stock task has merged the two flags into it
            cfg.encoder_langtok, cfg.decoder_langtok = None, False
    elif (saved.get("_name") or saved.get("task")) in ("translation", "multi_corpus"):
        cfg.langtoks_specs = None
        directions = (
            [Direction(cfg.source_lang, cfg.target_lang)]
            if cfg.source_lang and cfg.target_lang
            else []
        )
        languages = sorted({name for direction in directions for name in direction})
    else:
        return None
    bpe, tokenizer = (_own_options(kind, each) for kind, each in zip(("bpe", "tokenizer"), steps))
    return Description(
        token_settings(cfg, languages),
        dict.fromkeys(directions, (MAIN, None)),
        given_steps(bpe, tokenizer),
        (cfg.max_source_positions or 1024, cfg.max_target_positions or 1024),
        str(cfg.left_pad_source) == "True",
    )


def _own_options(kind: str, options: Any) -> dict[str, Any]:
    """Old checkpoints have all of a run's options in one namespace."""
    known = REGISTRIES[kind]["dataclass_registry"].get((options or {}).get("_name"))
    return (
        {each.name: options[each.name] for each in fields(known) if each.name in options}
        if known
        else {}
    )


def _languages(cfg: MultiSimpleEpochConfig, recorded: str | None) -> list[str]:
    listed = recorded or cfg.langs
    return [name for name, _ in list_entries(listed, "--langs")] if listed else []


def _directions(cfg: MultiSimpleEpochConfig, languages: list[str]) -> list[Direction]:
    """Empty if they were in a file that is not here."""
    with suppress(InputError):
        if cfg.lang_pairs:
            corpora = corpora_of_pairs(MAIN, cfg.lang_pairs, "--lang-pairs", (), languages)
            return [corpus.direction for corpus in corpora]
    return []
