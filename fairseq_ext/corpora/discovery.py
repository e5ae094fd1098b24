"""Finds a direction's files in data folders, by fairseq's naming."""

import itertools
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.corpora.text_lines import COMPRESSIONS
from fairseq_ext.errors import InputError
from fairseq_ext.mix.direction import MONOLINGUAL, Direction
from fairseq_ext.mix.spec import CorpusSpec, TextFile

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairFiles:
    """One part of a parallel corpus: the prefixes of its binarized files, or its text."""

    source: str
    target: str | None
    alignments: str | None
    alignments_reversed: bool
    text: tuple[TextFile, ...] = ()


def _text_part(
    sides: Sequence[TextFile], alignments: str | None = None, alignments_reversed: bool = False
) -> PairFiles:
    target = sides[1].path if len(sides) > 1 else None
    return PairFiles(sides[0].path, target, alignments, alignments_reversed, tuple(sides))


class Folders:
    """Lists each folder once, however many directions it holds."""

    def __init__(self, text_only: bool = False) -> None:
        self._text_only = text_only
        self._listings: dict[str, set[str]] = {}

    def names(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = set(os.listdir(folder))  # noqa: PTH208
            except OSError as error:
                raise InputError(f"data folder {folder}: {error.strerror}") from None
        return self._listings[folder]

    def dictionary_languages(self, folder: str) -> list[str]:
        names = self.names(folder) if Path(folder).is_dir() else ()
        return [name[5:-4] for name in names if name.startswith("dict.") and name.endswith(".txt")]

    def has_binarized(self, folder: str, language: str) -> bool:
        return any(name.endswith(f".{language}.idx") for name in self.names(folder))

    def shards(
        self, corpus: CorpusSpec, split: str, combine: bool = True, reversed_first: bool = False
    ) -> list[list[PairFiles]]:
        """The parts in each folder that has any."""
        if corpus.files is not None:
            return [[_text_part(sides)] for name, sides in corpus.files if name == split]
        shards = (
            self._parts(folder, split, corpus.direction, combine, reversed_first)
            for folder in corpus.folders
        )
        return list(filter(None, shards))

    def _parts(
        self, folder: str, split: str, direction: Direction, combine: bool, reversed_first: bool
    ) -> list[PairFiles]:
        """`split`, then `split1`, `split2` and so on, each named in either order of the pair."""
        pairs = [direction, direction.reversed][:: -1 if reversed_first else 1]
        parts: list[PairFiles] = []
        for number in itertools.count() if combine else [0]:
            part = self._part(folder, f"{split}{number or ''}", direction, pairs)
            if part is None:
                if self._part(folder, f"{split}{number + 1}", direction, pairs) and parts:
                    logger.warning(
                        f"{folder}: {split}{number + 1}.{direction} is left out, because "
                        f"there is no {split}{number}.{direction}"
                    )
                break
            parts.append(part)
        return parts

    def _part(
        self, folder: str, split: str, direction: Direction, pairs: list[Direction]
    ) -> PairFiles | None:
        """Binarized files come first, whichever order of the pair names them."""
        binarized = None if self._text_only else self._binarized(folder, split, direction, pairs)
        text = self._text(folder, split, direction, pairs)
        if binarized and text:
            logger.info(f"{binarized.source} is binarized, so the text {text.source} is not read")
        return binarized or text

    def _binarized(
        self, folder: str, split: str, direction: Direction, pairs: list[Direction]
    ) -> PairFiles | None:
        if direction == MONOLINGUAL:
            only = self._prefix(folder, split)
            return PairFiles(only, None, None, False) if only else None
        for pair in pairs:
            if source := self._prefix(folder, f"{split}.{pair}.{direction.source}"):
                target = self._prefix(folder, f"{split}.{pair}.{direction.target}")
                links = self._prefix(folder, f"{split}.align.{pair}")
                return PairFiles(source, target, links, pair != direction)
        return None

    def _text(
        self, folder: str, split: str, direction: Direction, pairs: list[Direction]
    ) -> PairFiles | None:
        if direction == MONOLINGUAL:
            only = self._text_file(folder, split) or self._text_file(folder, f"{split}.txt")
            return _text_part([only]) if only else None
        for pair in pairs:
            sides = [self._text_file(folder, f"{split}.{pair}.{each}", each) for each in direction]
            if sides[0]:
                links = self._prefix(folder, f"{split}.align.{pair}")
                return _text_part(list(filter(None, sides)), links, pair != direction)
        return None

    def _prefix(self, folder: str, name: str) -> str | None:
        # Half a corpus counts as found, so that the error names the missing half.
        names = self.names(folder)
        return f"{folder}/{name}" if f"{name}.idx" in names or f"{name}.bin" in names else None

    def _text_file(self, folder: str, name: str, language: str = "") -> TextFile | None:
        for suffix in ("", *COMPRESSIONS):
            if name + suffix in self.names(folder) and not Path(folder, name + suffix).is_dir():
                return TextFile(f"{folder}/{name}{suffix}", None, language)
        return None
