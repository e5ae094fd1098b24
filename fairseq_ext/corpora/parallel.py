"""Opens the sides of parallel corpora, and checks that they belong together."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from fairseq_ext.corpora.binarized import open_binarized
from fairseq_ext.corpora.discovery import PairFiles
from fairseq_ext.corpora.ragged import Ragged
from fairseq_ext.corpora.text_pairs import TextOpener, TextSides
from fairseq_ext.errors import InputError


@dataclass(frozen=True)
class Pair:
    """One part of a parallel corpus. A test set may have no target."""

    source: Ragged
    target: Ragged | None = None
    alignments: Ragged | None = None
    alignments_reversed: bool = False
    text: TextSides | None = None  # if the sides were tokenized here

    def __len__(self) -> int:
        return len(self.source)

    @property
    def sides(self) -> list[Ragged]:
        return [self.source] if self.target is None else [self.source, self.target]


class PairOpener:
    """Maps each file once, however many directions read it, for as long as one does."""

    def __init__(
        self,
        eos: int,
        dataset_impl: str | None,
        with_alignments: bool,
        text: TextOpener | None = None,
    ) -> None:
        self._text = text
        self._eos, self._dataset_impl, self._with_alignments = eos, dataset_impl, with_alignments
        self._open: WeakValueDictionary[str, Ragged] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return PairOpener, (self._eos, self._dataset_impl, self._with_alignments, self._text)

    def open(self, files: PairFiles | Pair) -> Pair:
        if isinstance(files, Pair):
            return files
        text = None
        if files.text and self._text:
            text = self._text.open(files.text)
            source, target = text.rows[0], text.rows[1] if files.target else None
        else:
            source = self._sentences(files.source)
            target = self._sentences(files.target) if files.target else None
        alignments = None
        if self._with_alignments and files.alignments:
            if source.tokenizations:
                raise InputError(f"{files.alignments}: alignments cannot follow --subword-samples")
            impl = None if text else self._dataset_impl
            alignments = open_binarized(files.alignments, impl)
        for other in (target, alignments):
            if other is not None and len(other) != len(source):
                raise InputError(
                    f"{source.name} has {len(source):,} lines, but {other.name} has {len(other):,}"
                )
        return Pair(source, target, alignments, files.alignments_reversed, text)

    def _sentences(self, prefix: str) -> Ragged:
        rows = self._open.get(prefix)
        if rows is None:
            rows = open_binarized(prefix, self._dataset_impl)
            # A .bin of the right size from another corpus has its sentence ends elsewhere.
            for row in (0, len(rows) // 2, len(rows) - 1) if len(rows) else ():
                if rows[row][-1:].tolist() != [self._eos]:
                    raise InputError(
                        f"{prefix}.bin, line {row + 1}: the sentence does not end with </s>; the "
                        "file is damaged, or its .idx belongs to another corpus"
                    )
            self._open[prefix] = rows
        return rows
