"""The corpora that `--corpora name=folder,...` or a mix file lists, for a job of one kind."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_ext.corpora.discovery import Folders
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.from_flags import parse_folders
from fairseq_ext.mix.mix_file import is_mix_file, read_mix_file
from fairseq_ext.mix.spec import MAIN, CorpusSpec
from fairseq_ext.mix.values import list_entries


def named_corpora(data: str, listed: Any, direction: Direction) -> list[CorpusSpec]:
    """`direction` is that of the corpora which name none."""
    if not is_mix_file(data):
        folders = _named_folders(data, listed) if listed else {MAIN: parse_folders(data)}
        corpora = [CorpusSpec(name, direction, each) for name, each in folders.items()]
    elif listed:
        raise InputError("a mix file lists the corpora, so leave out --corpora")
    else:
        corpora = read_mix_file(data, Folders().dictionary_languages, direction)
    return [replace(corpus, named_by_kind=True) for corpus in corpora]


def _named_folders(data: str, listed: Any) -> dict[str, tuple[str, ...]]:
    if isinstance(listed, dict):
        pairs = [(str(name), str(path)) for name, path in listed.items()]
    else:
        entries = map(str, listed.split(",") if isinstance(listed, str) else listed)
        pairs = [entry.partition("=")[::2] for entry in entries if entry.strip()]
    faults = (name for name, path in pairs if not (name.strip() and path.strip()))
    raise_all(faults, "--corpora wants name=folder, not")
    names = list_entries([name for name, _ in pairs], "--corpora")
    return {
        name: tuple(str(Path(data, folder.strip())) for folder in path.split(os.pathsep))
        for (name, _), (_, path) in zip(names, pairs)
    }
