"""Corpora from the stock task's flags."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.direction import parse_direction
from fairseq_ext.mix.schedule import Schedule, parse_schedule
from fairseq_ext.mix.spec import MAIN, CorpusSpec
from fairseq_ext.mix.values import list_entries, names_file, parse_mapping
from fairseq_ext.text_files import read_text


def parse_folders(data: str) -> tuple[str, ...]:
    """`dir1:dir2`, or a text file that holds such a list, on one line or many."""
    text = read_text(data).replace("\n", os.pathsep) if names_file(data) else data
    folders = tuple(filter(None, map(str.strip, text.split(os.pathsep))))
    if not folders:
        raise InputError(f"{data!r} names no data folder")
    return folders


def corpora_of_pairs(
    kind: str, pairs: Any, option: str, folders: tuple[str, ...], known_languages: Collection[str]
) -> list[CorpusSpec]:
    if isinstance(pairs, str) and os.sep in pairs and not names_file(pairs):
        raise InputError(f"{option}: there is no file {pairs}")
    corpora, faults = [], []
    for pair, where in list_entries(pairs, option, from_file=names_file(pairs)):
        try:
            direction = parse_direction(pair, known_languages)
            corpora.append(CorpusSpec(kind, direction, folders, train_only=kind != MAIN))
        except InputError as error:
            faults.append(f"{where}: {error}")
    raise_all(faults, f"cannot read {option}")
    return corpora


def extra_corpora(
    extra_data: dict[str, Any], extra_pairs: dict[str, Any], known_languages: Collection[str]
) -> list[CorpusSpec]:
    raise_all(
        [
            *(
                f"{kind} has no --extra-lang-pairs"
                for kind in extra_data
                if kind not in extra_pairs
            ),
            *(f"{kind} has no --extra-data" for kind in extra_pairs if kind not in extra_data),
            *(f"{kind} is the name of the main data" for kind in extra_data if kind == MAIN),
            *(
                f"{kind}: monolingual denoising is not supported, and fails in fairseq too"
                for kind in extra_data
                if "mono_" in kind
            ),
        ],
        "cannot use the extra data",
    )
    return [
        corpus
        for kind, data in extra_data.items()
        for corpus in corpora_of_pairs(
            kind, extra_pairs[kind], "--extra-lang-pairs", parse_folders(str(data)), known_languages
        )
    ]


def with_weights(corpora: Sequence[CorpusSpec], weights: Any, where: str) -> list[CorpusSpec]:
    """Keys are corpus names such as `main:en-de`, and `main:` may be left out."""
    names = dict.fromkeys(corpus.name for corpus in corpora)
    schedules: dict[str, Schedule | None] = {}
    faults = []
    for key, value in parse_mapping(weights, where).items():
        name = key if key in names else f"{MAIN}:{key}"
        if name not in names:
            faults.append(f"{key!r} is not a corpus of this run")
        elif name in schedules:
            faults.append(f"{name} has two weights")
        schedules[name] = None
        try:
            schedules[name] = parse_schedule(value, str(key), zero_allowed=True)
        except InputError as error:
            faults.append(str(error))
    faults += [f"{name} has no weight" for name in names if name not in schedules]
    raise_all(faults, f"bad weights in {where}")
    return [replace(corpus, weight=schedules[corpus.name]) for corpus in corpora]
