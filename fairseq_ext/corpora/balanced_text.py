"""A sample of a mix's text in which each language has its share, to learn a vocabulary from."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairseq_ext.corpora.discovery import Folders
from fairseq_ext.corpora.text_lines import read_chunks
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.direction import MONOLINGUAL
from fairseq_ext.mix.schedule import constant
from fairseq_ext.mix.shares import Member, Sampling
from fairseq_ext.mix.spec import CorpusSpec, TextFile
from fairseq_ext.sampling.hashing import key_of
from fairseq_ext.sampling.permutation import permute_range


def training_text(corpora: Sequence[CorpusSpec], split: str) -> list[TextFile]:
    """Each file once, although two directions may read it."""
    folders, files, missing = Folders(text_only=True), [], []
    for corpus in corpora:
        parts = [part for shard in folders.shards(corpus, split) for part in shard]
        files += [file for part in parts for file in part.text]
        if not parts:
            hint = "; for translation, give --lang-pairs" * (corpus.direction == MONOLINGUAL)
            missing.append(f"{corpus.name}, in {', '.join(corpus.folders)}{hint}")
    raise_all(missing, f"these corpora have no {split} text")
    return list(dict.fromkeys(files))


class BalancedText:
    """All lines of a language are drawn k or k+1 times. It reads the files twice."""

    def __init__(self, files: Sequence[TextFile], temperature: float, most: int, seed: int) -> None:
        self._files: dict[str, list[TextFile]] = {}
        for file in files:
            self._files.setdefault(file.language, []).append(file)
        self._seed = seed
        self.lines = {each: sum(map(len, self._chunks(each))) for each in sorted(self._files)}
        if not any(self.lines.values()):
            raise InputError(f"{files[0].path}: there is no text")
        members = [Member(language, language, (lines,)) for language, lines in self.lines.items()]
        shares, total = Sampling("temperature", constant(temperature)).shares(members, 0, 1)
        self.draws = dict(zip(self.lines, np.rint(shares * min(total, most)).astype(int).tolist()))

    def counted_lines(self) -> Iterator[tuple[str, int]]:
        """Each line that is drawn, and how often."""
        for language, lines in self.lines.items():
            passes, rest = divmod(self.draws[language], max(lines, 1))
            key, first = key_of(self._seed, "vocabulary", language), 0
            for chunk in filter(None, self._chunks(language)):
                counts = passes + (permute_range(first, first + len(chunk), lines, key) < rest)
                yield from (
                    (chunk[row], int(counts[row])) for row in np.flatnonzero(counts).tolist()
                )
                first += len(chunk)

    def _chunks(self, language: str) -> Iterator[list[str]]:
        for file in self._files[language]:
            for chunk in read_chunks(file.path):
                yield list(filter(str.strip, chunk.lines(file.column)))
