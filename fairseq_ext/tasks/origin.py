"""The checkpoint that a run decodes with, fine-tunes or resumes, and the options that it sets."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, utils
from fairseq.data import data_utils

from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.description import Description, TextSteps
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.spec import MAIN
from fairseq_ext.mix.values import list_entries, names_file
from fairseq_ext.tasks.multi_simple_epoch_config import MultiSimpleEpochConfig as Config
from fairseq_ext.tasks.requested_corpora import listed_languages
from fairseq_ext.tasks.saved_run import SIDES, SavedRun, read_saved_run
from fairseq_ext.tasks.text_options import given_steps
from fairseq_ext.tasks.token_options import contradictions, flags_of, given_flags, inherit_tokens
from fairseq_ext.tokenizers import Tokenizers

logger = logging.getLogger(__name__)

DICTIONARY_OPTIONS = ("fixed_dictionary", "source_dict", "target_dict")


def resumed_checkpoint(cfg: Config) -> str | None:
    last = Path(cfg.save_dir or "", f"checkpoint_last{cfg.checkpoint_suffix}.pt")
    resumes = cfg.save_dir and not cfg.path and cfg.restore_file == "checkpoint_last.pt"
    return str(last) if resumes and last.exists() else None


def origin_of(cfg: Config) -> SavedRun | None:
    """The first model of --path, or the one that fine-tuning starts from."""
    if not cfg.path:
        if not cfg.finetune_from_model:
            return None
        named = cfg.restore_file if cfg.restore_file != "checkpoint_last.pt" else None
        path = named or resumed_checkpoint(cfg) or cfg.finetune_from_model
        return _with_old_languages(cfg, read_saved_run(path))
    first, *others = (
        read_saved_run(
            checkpoint_utils.get_maybe_sharded_checkpoint_filename(
                path, cfg.checkpoint_suffix, 0, cfg.checkpoint_shard_count
            )
        )
        for path in utils.split_paths(cfg.path)
    )
    for other in others:
        if first.description and other.description:
            heading = f"{other.path} does not fit {first.path} in one ensemble"
            raise_all(differences(first.description, other.description), heading)
    return _with_direction(cfg, first)


def _with_old_languages(cfg: Config, run: SavedRun) -> SavedRun:
    """A stock checkpoint has only the path of its --lang-dict."""
    trained, saved = run.description, run.task_options.get("lang_dict")
    if (
        cfg.finetune_langs
        and run.path == cfg.finetune_from_model
        and (trained is None or trained.tokens.languages)
    ):
        raise InputError(f"{run.path} needs no list of its languages; leave out --finetune-langs")
    if trained is None or trained.tokens.languages or not (saved or cfg.finetune_langs):
        return run
    if listed := cfg.finetune_langs or (names_file(saved) and saved):
        languages = [
            name for name, _ in list_entries(listed, "--finetune-langs", names_file(listed))
        ]
    elif not (languages := listed_languages(cfg) or []):
        raise InputError(_lost_languages(run, "--finetune-langs"))
    return replace(
        run, description=replace(trained, tokens=replace(trained.tokens, languages=languages))
    )


def _with_direction(cfg: Config, run: SavedRun) -> SavedRun:
    """The stock translation task finds its direction in the data folder, and does not save it."""
    trained = run.description
    if (
        trained is None
        or trained.tokens.specs
        or trained.tokens.languages
        or "langtoks_specs" in run.task_options
    ):
        return run
    pair = [cfg.source_lang, cfg.target_lang] if cfg.source_lang else listed_languages(cfg)
    if not pair and Path(folder := str(run.task_options.get("data")).split(":")[0]).is_dir():
        pair = data_utils.infer_language_pair(folder)
    if not pair or len(pair) != 2 or not all(pair):
        raise InputError(
            f"{run.path} does not hold its direction; give it with -s and -t, or as --langs SRC,TGT"
        )
    direction = Direction(*map(str, pair))
    tokens = replace(trained.tokens, languages=list(direction))
    return replace(
        run, description=replace(trained, tokens=tokens, directions={direction: (MAIN, None)})
    )


def _lost_languages(run: SavedRun, flags: str) -> str:
    return (
        f"{run.path} does not hold its languages. Training read them from "
        f"{run.task_options['lang_dict']}, which is not here; pass that list as {flags}"
    )


def differences(here: Description, trained: Description) -> list[str]:
    flags = {flag: value for flag, value in flags_of(here.tokens).items() if value != ""}
    faults = contradictions(flags, trained.tokens)
    if not faults and here.symbols and trained.symbols and here.symbols != trained.symbols:
        faults.append("the dictionaries differ")
    return faults


def inherit(cfg: Config, origin: SavedRun, with_tokens: bool) -> None:
    """Options that were left out get the checkpoint's values. Decoding may not contradict it."""
    trained = origin.description
    if trained is None:
        return
    if cfg.path:
        faults = contradictions(given_flags(cfg, listed_languages(cfg)), trained.tokens)
        raise_all(faults, f"the options contradict the checkpoint {origin.path}")
        _inherit_lists(cfg, origin, trained)
    if with_tokens:
        inherit_tokens(cfg, trained.tokens)
    defaults: dict[str, object] = {"left_pad_source": trained.left_pad_source} if cfg.path else {}
    for (side, part), limit in zip(SIDES.items(), trained.max_positions):
        if cfg.path or origin.model_options.get(f"{part}_learned_pos"):
            defaults[f"max_{side}_positions"] = limit
    for name, value in defaults.items():
        if getattr(cfg, name) == getattr(Config, name):
            setattr(cfg, name, value)


def tokenizers_of(cfg: Config, origin: SavedRun | None) -> Tokenizers:
    given = given_steps(cfg.bpe_options, cfg.tokenizer_options)
    trained = origin.description.steps if origin and origin.description else TextSteps()
    if cfg.path and origin:
        raise_all(
            _other_steps(given, trained), f"the options contradict the checkpoint {origin.path}"
        )
    if origin and trained.piece_model is None:
        trained = replace(
            trained, bpe={} if given.bpe else _if_loadable(origin, "bpe", trained.bpe)
        )
    tokenizer = given.tokenizer or (
        _if_loadable(origin, "tokenizer", trained.tokenizer) if origin else {}
    )
    return Tokenizers(replace(given if given.bpe else trained, tokenizer=tokenizer))


def _if_loadable(origin: SavedRun, kind: str, options: dict[str, Any]) -> dict[str, Any]:
    """Its files may be on another machine, and binarized data does not need them."""
    try:
        tokenizers = Tokenizers(TextSteps(options) if kind == "bpe" else TextSteps({}, options))
        _ = tokenizers.bpe(), tokenizers.tokenizer("")
    except InputError as error:
        logger.warning(
            f"{origin.path} was trained with --{kind} {options['_name']}, which is left out "
            f"({error}); to read plain text, pass it with its files"
        )
        return {}
    return options


def _inherit_lists(cfg: Config, origin: SavedRun, trained: Description) -> None:
    saved = origin.task_options
    if trained.tokens.languages and (trained.tokens.specs or trained.tokens.uses_languages):
        cfg.langs, cfg.lang_dict = trained.tokens.languages, None
    elif saved.get("lang_dict") and not (cfg.langs or cfg.lang_dict):
        if not names_file(saved["lang_dict"]):
            raise InputError(_lost_languages(origin, "--lang-dict or --langs"))
        cfg.lang_dict = saved["lang_dict"]
    if origin.symbols is None and not any(getattr(cfg, name) for name in DICTIONARY_OPTIONS):
        for name in DICTIONARY_OPTIONS:
            if names_file(saved.get(name)):
                setattr(cfg, name, saved[name])


def _other_steps(given: TextSteps, trained: TextSteps) -> list[str]:
    faults = [
        f"--{kind} was {then['_name']} in training, and is {now['_name']} here"
        for kind, now, then in (
            ("bpe", given.bpe, trained.bpe),
            ("tokenizer", given.tokenizer, trained.tokenizer),
        )
        if now and then and now["_name"] != then["_name"]
    ]
    if given.bpe and trained.piece_model and not faults:
        models = (Tokenizers(steps).piece_model for steps in (given, trained))
        if len({model.serialized_model_proto() for model in models}) > 1:
            faults.append(
                f"--sentencepiece-model was {trained.bpe['sentencepiece_model']} in training, and "
                f"{given.bpe['sentencepiece_model']} is another model; the checkpoint holds its own"
            )
    return faults
