"""Scores a translator on every direction of a split."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from fairseq_ext.corpora.discovery import Folders, PairFiles
from fairseq_ext.corpora.parallel import PairOpener
from fairseq_ext.corpora.text_lines import read_lines
from fairseq_ext.corpora.text_pairs import common_lines
from fairseq_ext.decoding.detokenizing import END
from fairseq_ext.decoding.scores import Scorer, Scores
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.from_flags import corpora_of_pairs, parse_folders
from fairseq_ext.mix.mix_file import is_mix_file, read_mix_file
from fairseq_ext.mix.spec import MAIN, CorpusSpec
from fairseq_ext.translating.translator import Translator


@dataclass(frozen=True)
class Evaluation:
    directions: dict[str, Scores]

    @property
    def bleu(self) -> float:
        """The mean over the directions, like `chrf`."""
        return fmean(scores.bleu for scores in self.directions.values())

    @property
    def chrf(self) -> float:
        return fmean(scores.chrf for scores in self.directions.values())


@dataclass(frozen=True)
class _TestSet:
    corpus: CorpusSpec
    name: str
    lines: list[str] | None  # the sources, as text or as ids
    rows: list[list[int]]
    references: list[str]


def evaluate(
    translator: Translator, data: str, split: str, directions: str | Sequence[str] | None
) -> Evaluation:
    """All files are read and checked before the first is translated."""
    folders, corpora = Folders(), _corpora(translator, data, directions)
    found = [(corpus, folders.shards(corpus, split, combine=False)) for corpus in corpora]
    present = {corpus.direction for corpus, shards in found if shards}
    if directions or not present:
        absent = (str(corpus.direction) for corpus in corpora if corpus.direction not in present)
        raise_all(absent, f"{data} has no {split} set for")
    if not present:
        raise InputError("the checkpoint does not list its directions; name them with --lang-pairs")
    sets = [_read(translator, corpus, shards[0][0], folders) for corpus, shards in found if shards]
    scorers = {each.target: Scorer(each.target) for each in present}

    scores = {}
    for direction in dict.fromkeys(each.corpus.direction for each in sets):
        translations: list[str] = []
        references: list[str] = []
        for each in (each for each in sets if each.corpus.direction == direction):
            references += each.references
            translations += (
                translator.translate_rows(each.rows, each.corpus, each.name, 1)
                if each.lines is None
                else translator.translate_lines(each.lines, each.corpus, each.name)
            )
        scores[str(direction)] = scorers[direction.target].score(translations, references)
    return Evaluation(scores)


def _corpora(
    translator: Translator, data: str, directions: str | Sequence[str] | None
) -> list[CorpusSpec]:
    wanted = translator.directions
    if directions:
        listed = corpora_of_pairs(MAIN, directions, "--lang-pairs", (), translator.languages)
        wanted = [corpus.direction for corpus in listed]
    if not is_mix_file(data):
        return [translator.description.corpus(each, parse_folders(data)) for each in wanted]
    corpora = read_mix_file(
        data, lambda _: translator.languages, wanted[0] if len(wanted) == 1 else None
    )
    if not directions:
        return corpora
    listed_directions = {corpus.direction for corpus in corpora}
    raise_all(
        (str(each) for each in wanted if each not in listed_directions), f"{data} does not list"
    )
    return [corpus for corpus in corpora if corpus.direction in wanted]


def _read(
    translator: Translator, corpus: CorpusSpec, part: PairFiles, folders: Folders
) -> _TestSet:
    direction = translator.direction(*corpus.direction)
    if part.target is None:
        raise InputError(f"{part.source} has no {direction.target} side beside it")
    if part.text:
        sides = [list(read_lines(file)) for file in part.text]
        filled = [
            max((n for n, line in enumerate(side, 1) if line.strip()), default=0) for side in sides
        ]
        count = common_lines([file.path for file in part.text], list(map(len, sides)), filled)
        test_set = _TestSet(corpus, part.source, sides[0][:count], [], sides[1][:count])
    else:
        from fairseq_ext.data.dictionaries import check_folder

        for symbols, language in zip(translator.symbols, direction):
            check_folder(symbols, part.source.rpartition("/")[0], language, folders)
        pair = PairOpener(END, None, with_alignments=False).open(part)
        for side, symbols in zip(pair.sides, translator.symbols):
            if side.values.max(initial=0) - side.bias >= len(symbols):
                raise InputError(
                    f"{side.name}: it was binarized with a larger dictionary than the model's"
                )
        rows = [pair.source[row].tolist() for row in range(len(pair))]
        references = translator.detokenizer.references(
            pair, direction.target, translator.description.steps
        )
        test_set = _TestSet(corpus, part.source, None, rows, references)
    if not test_set.references:
        raise InputError(f"{part.source} is empty")
    return test_set
