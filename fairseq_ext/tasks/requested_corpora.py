"""The corpora and languages that the options of `multi_simple_epoch` ask for."""

from collections.abc import Collection, Sequence

from fairseq_ext.corpora.discovery import Folders
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.description import Description
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.from_flags import corpora_of_pairs, extra_corpora, parse_folders
from fairseq_ext.mix.language_tokens import STYLES
from fairseq_ext.mix.mix_file import is_mix_file, read_mix_file
from fairseq_ext.mix.spec import MAIN, CorpusSpec
from fairseq_ext.mix.values import list_entries, parse_mapping
from fairseq_ext.tasks.multi_simple_epoch_config import MultiSimpleEpochConfig
from fairseq_ext.tasks.sampling_options import choice_faults, count_faults
from fairseq_ext.tasks.splits import DATASET_IMPLS


def check_options(cfg: MultiSimpleEpochConfig) -> None:
    conflicts = {
        "--langs and --lang-dict both list the languages; keep one": cfg.langs and cfg.lang_dict,
        "--fixed-dictionary replaces --source-dict and --target-dict; keep one kind": (
            cfg.fixed_dictionary and (cfg.source_dict or cfg.target_dict)
        ),
        "the options for fine-tuning need --finetune-from-model": (
            (cfg.finetune_dictionary or cfg.finetune_langs or cfg.related_langs)
            and not (cfg.finetune_from_model or cfg.path)
        ),
        "-s and -t go together": (cfg.source_lang is None) != (cfg.target_lang is None),
        "a mix file lists the corpora, so leave out --lang-pairs and --extra-data": (
            is_mix_file(cfg.data) and (cfg.lang_pairs or cfg.extra_data or cfg.extra_lang_pairs)
        ),
    }
    raise_all(
        choice_faults(
            cfg,
            encoder_langtok=(None, "src", "tgt"),
            lang_tok_style=[None, *STYLES],
            dataset_impl=DATASET_IMPLS,
        )
        + count_faults(
            cfg,
            "max_source_positions",
            "max_target_positions",
            "upsample_primary",
            "subword_samples",
        )
        + [conflict for conflict, present in conflicts.items() if present],
        "bad options",
    )


def listed_languages(cfg: MultiSimpleEpochConfig) -> list[str] | None:
    if cfg.lang_dict:
        return [name for name, _ in list_entries(cfg.lang_dict, "--lang-dict", from_file=True)]
    return [name for name, _ in list_entries(cfg.langs, "--langs")] if cfg.langs else None


def listed_corpora(
    cfg: MultiSimpleEpochConfig,
    languages: list[str] | None,
    folders: Folders,
    trained: Description | None,
) -> list[CorpusSpec]:
    def languages_in(folder: str) -> Collection[str]:
        return languages or [
            *folders.dictionary_languages(folder),
            *(trained.tokens.languages if trained else ()),
        ]

    if is_mix_file(cfg.data):
        return read_mix_file(cfg.data, languages_in)
    data = parse_folders(cfg.data)
    if cfg.lang_pairs is None:
        if cfg.path and trained and trained.directions:
            return [trained.corpus(direction, data) for direction in trained.directions]
        if cfg.source_lang and cfg.target_lang and languages:
            return [CorpusSpec(MAIN, Direction(cfg.source_lang, cfg.target_lang), data)]
        if cfg.path and languages:
            return [CorpusSpec(MAIN, Direction(name, name), data) for name in languages]
        raise InputError("--lang-pairs is required: list the directions that the model trains on")
    known = languages_in(data[0])
    corpora = corpora_of_pairs(MAIN, cfg.lang_pairs, "--lang-pairs", data, known)
    if cfg.path is not None:  # extra data is for training
        return corpora
    extra_data = parse_mapping(cfg.extra_data or {}, "--extra-data")
    extra_pairs = parse_mapping(cfg.extra_lang_pairs or {}, "--extra-lang-pairs")
    return corpora + extra_corpora(extra_data, extra_pairs, known)


def inferred_languages(corpora: Sequence[CorpusSpec]) -> list[str]:
    return sorted(
        {name for corpus in corpora if not corpus.train_only for name in corpus.direction}
    )


def corpora_in_direction(corpora: Sequence[CorpusSpec], direction: Direction) -> list[CorpusSpec]:
    """The listed corpora of this direction, or else whatever the same folders hold of it."""
    folders = dict.fromkeys(
        f for corpus in corpora if not corpus.train_only for f in corpus.folders
    )
    listed = [corpus for corpus in corpora if corpus.direction == direction]
    return listed or [CorpusSpec(MAIN, direction, tuple(folders))]
