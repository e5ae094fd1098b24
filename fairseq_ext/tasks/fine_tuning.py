"""Starts a model from a checkpoint whose architecture it takes, and whose symbols may differ."""

import logging
import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from fairseq import models

from fairseq_ext.data.dictionaries import load_dictionary
from fairseq_ext.errors import InputError, flag, raise_all
from fairseq_ext.mix.values import list_entries
from fairseq_ext.tasks.legacy_models import preset_options
from fairseq_ext.tasks.saved_run import SIDES, SavedRun
from fairseq_ext.tasks.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# Options that change no weight's shape or meaning, and so belong to each run.
OF_THE_RUN = re.compile(
    "dropout|layerdrop|activations$|min_params_to_wrap|quant_noise|_path$|layers_to_keep|export"
    "|_positions$|^load_|^_name$|^arch$"
)
WEIGHTS_BY_SYMBOL = re.compile(
    r"(encoder|decoder)\.(embed_tokens|output_projection|embed_out|fc_out|fc3)(\.weight|\.bias)?"
)


def take_architecture(args: Any, origin: SavedRun) -> None:
    """An option that differs from the preset of --arch was given, and must be the checkpoint's."""
    saved = origin.model_options
    arch = saved.get("arch") or saved.get("_name")
    if not isinstance(args, Namespace) or arch not in models.ARCH_MODEL_REGISTRY:
        return
    ours, theirs = (models.ARCH_MODEL_REGISTRY[name] for name in (args.arch, arch))
    if not (issubclass(ours, theirs) or issubclass(theirs, ours)):
        raise InputError(f"{origin.path} is another kind of model; pass --arch {arch}")
    preset, names = preset_options(args.arch)
    learned = {
        f"max_{side}_positions" for side, part in SIDES.items() if saved.get(f"{part}_learned_pos")
    }
    changes = {
        name: saved[name]
        for name in sorted(names | learned)
        if name in saved
        and (name in learned or not OF_THE_RUN.search(name))
        and saved[name] != getattr(args, name, None)
    }
    raise_all(
        (
            f"{flag(name)} is {value} there, and {getattr(args, name)} here"
            for name, value in changes.items()
            if getattr(args, name, None) not in (preset.get(name), None)
        ),
        f"the architecture differs from that of {origin.path}. Leave these options out, or under "
        "Hydra use model=from_checkpoint",
    )
    vars(args).update(changes)
    if changes:
        taken = " ".join(f"{flag(name)}={value}" for name, value in changes.items())
        logger.info(f"from {origin.path}: {taken}")


class EmbeddingTransfer:
    """Moves each symbol's rows to its new id, as the checkpoint is loaded."""

    def __init__(
        self, origin: SavedRun, vocabulary: Vocabulary, old_dictionary: str | None, related: Any
    ) -> None:
        self._origin, self._vocabulary = origin, vocabulary
        self._old_tokens = origin.description.tokens if origin.description else vocabulary.tokens
        self._related = _related_languages(
            related, self._old_languages(), vocabulary.tokens.languages
        )
        if old_dictionary and origin.symbols:
            raise InputError(f"{origin.path} holds its dictionary; leave out --finetune-dictionary")
        self._old = origin.symbols or [self._old_symbols(side, old_dictionary) for side in (0, 1)]

    def apply_on_load(self, model: Any) -> None:
        def transfer(state: dict[str, Any], prefix: str, *unused: Any) -> None:
            for name, weight in list(state.items()) if next(first_load, False) else ():
                if match := WEIGHTS_BY_SYMBOL.fullmatch(name.removeprefix(prefix)):
                    side = int(match[1] == "decoder")
                    if len(weight) == len(self._old[side]):
                        state[name] = self._moved(weight, side)

        first_load = iter([True])
        model._register_load_state_dict_pre_hook(transfer)
        old, new = set(self._old[1]), set(self._vocabulary.target.symbols)
        logger.info(
            f"of the target's symbols, {len(old & new):,} keep their embeddings from "
            f"{self._origin.path}, {len(new - old):,} are new and {len(old - new):,} are dropped"
        )

    def _moved(self, weight: torch.Tensor, side: int) -> torch.Tensor:
        if self._old[side] == self._vocabulary.dictionaries[side].symbols:
            return weight
        rows = {symbol: row for row, symbol in enumerate(self._old[side])}
        # A language keeps its token under another spelling.
        languages = {
            key: rows[token] for key, token in self._old_language_tokens().items() if token in rows
        }
        symbols_mean, languages_mean = len(weight), len(weight) + 1
        for (spec, language), token in self._vocabulary.tokens.language_tokens().items():
            like = languages.get((spec, self._related.get(language, language)))
            rows[token] = rows.get(token, languages_mean) if like is None else like
        wide = weight.float()
        means = [wide.mean(0), wide[list(languages.values()) or slice(None)].mean(0)]
        order = [
            rows.get(symbol, symbols_mean) for symbol in self._vocabulary.dictionaries[side].symbols
        ]
        return torch.cat([weight, torch.stack(means).to(weight.dtype)])[order]

    def _old_languages(self) -> list[str]:
        return self._old_tokens.languages or self._vocabulary.tokens.languages

    def _old_language_tokens(self) -> dict[tuple[str, str], str]:
        return replace(self._old_tokens, languages=self._old_languages()).language_tokens()

    def _old_symbols(self, side: int, named: str | None) -> list[str]:
        """A stock checkpoint holds no symbols, so take the first dictionary of the right size."""
        added = replace(self._old_tokens, languages=self._old_languages()).added_symbols()
        wanted = self._origin.embeddings[side]
        for symbols in self._candidates(side, named):
            known = set(symbols)
            whole = [*symbols, *(each for each in dict.fromkeys(added) if each not in known)]
            if wanted in (len(whole), None):
                return whole
        raise InputError(
            f"{self._origin.path} has {wanted:,} embeddings and holds no dictionary. "
            f"{named or 'That of this run'} gives {len(whole):,} entries with the languages "
            f"{','.join(self._old_languages())}; name the model's own with --finetune-dictionary"
            + ", or its languages with --finetune-langs"
            * bool(self._origin.task_options.get("lang_dict"))
        )

    def _candidates(self, side: int, named: str | None) -> Iterator[Sequence[str]]:
        if named:
            yield load_dictionary(named).symbols
            return
        if files := self._origin.dictionary_files():
            yield load_dictionary(files[side]).symbols
        symbols = self._vocabulary.dictionaries[side].symbols
        yield symbols[: self._vocabulary.stored_sizes[side]]


def _related_languages(given: Any, old: list[str], languages: list[str]) -> dict[str, str]:
    if not isinstance(given, dict):
        entries = list_entries(given, "--related-langs") if given else []
        given = dict(entry.partition("=")[::2] for entry, _ in entries)
    raise_all(
        (
            f"{new}={like}"
            for new, like in given.items()
            if new in old or new not in languages or like not in old
        ),
        f"--related-langs wants NEW=OLD, for a new language of this run and one of {','.join(old)}",
    )
    return given
