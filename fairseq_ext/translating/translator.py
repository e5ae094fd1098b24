"""`fairseq_ext.Translator`."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, overload

from fairseq_ext.corpora.encoders import WordEncoder
from fairseq_ext.corpora.text_lines import LONGEST_LINE
from fairseq_ext.decoding.detokenizing import END, Detokenizer
from fairseq_ext.errors import InputError
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.spec import CorpusSpec
from fairseq_ext.mix.token_settings import Framing
from fairseq_ext.tokenizers import SENTENCEPIECE, Tokenizers, subword_scheme, symbols_of
from fairseq_ext.translating.options import Engine, Job, ModelFiles, Options

if TYPE_CHECKING:
    from fairseq_ext.translating.evaluation import Evaluation

logger = logging.getLogger(__name__)

FileName = str | os.PathLike[str]
WINDOW = 4096  # lines that are sorted by length together
# Unless an option says otherwise, a translation may have this many tokens, or thrice its source's.
USUAL_LIMIT = 200


class Translator:
    """A model, loaded once, for all its directions.

    `checkpoint` is a path, or a list of them for an ensemble. `dictionary`, `sentencepiece_model`
    and `langs` are for a checkpoint that does not hold them. The other keywords are the fields of
    `Options`.
    """

    def __init__(
        self,
        checkpoint: FileName | Sequence[FileName],
        *,
        dictionary: FileName | None = None,
        sentencepiece_model: FileName | None = None,
        langs: str | Sequence[str] | None = None,
        user_dir: FileName | None = None,
        **options: Any,
    ) -> None:
        self.options = Options(**options)
        paths = [checkpoint] if isinstance(checkpoint, str | os.PathLike) else checkpoint
        listed = langs if langs is None or isinstance(langs, str) else ",".join(langs)
        files = ModelFiles(
            tuple(map(str, paths)),
            *(
                str(each) if each else None
                for each in (dictionary, sentencepiece_model, listed, user_dir)
            ),
        )
        self._engine = _engine(files, self.options)
        self.description = described = self._engine.description
        if described.symbols is None:
            raise InputError(f"{paths[0]}: its dictionary lacks fairseq's usual special symbols")
        self.symbols = described.symbols
        self._ids = [dict(zip(each, range(len(each)))) for each in self.symbols]
        self._corpus = cache(lambda *languages: described.corpus(self.direction(*languages)))
        self._encoder = cache(self._new_encoder)
        self._framing = cache(partial(described.tokens.framing, ids=self._ids, eos=END))
        self._source_symbols = symbols_of(self.symbols[0], described.stored_sizes[0])
        self._lacks_pieces = not described.steps.bpe and subword_scheme(self.symbols[0])
        self.tokenizers = Tokenizers(described.steps)
        added = map(self._ids[1].__getitem__, described.tokens.added_symbols())
        self.detokenizer = Detokenizer(self.symbols[1], set(added), self.tokenizers)

    @property
    def languages(self) -> list[str]:
        return list(self.description.tokens.languages)

    @property
    def directions(self) -> list[Direction]:
        """Those that the model was trained on."""
        return list(self.description.directions)

    @overload
    def translate(self, text: str, source: str | None = None, target: str | None = None) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def translate(
        self, text: Iterable[str], source: str | None = None, target: str | None = None
    ) -> list[str]: ...

    def translate(
        self, text: str | Iterable[str], source: str | None = None, target: str | None = None
    ) -> str | list[str]:
        """A string for a string, and a list for lines. One direction needs no languages."""
        if isinstance(text, str):
            return "\n".join(self.stream(text.split("\n"), source, target))
        return list(self.stream(text, source, target))

    def stream(
        self, lines: Iterable[str], source: str | None = None, target: str | None = None
    ) -> Iterator[str]:
        """Translations in order, one for each line, of any number of lines."""
        return self.translate_lines(lines, self._corpus(source, target))

    def evaluate(
        self, data: FileName, split: str = "test", directions: str | Sequence[str] | None = None
    ) -> "Evaluation":
        """BLEU and chrF++ of each direction that a data folder or a mix file has for the split."""
        from fairseq_ext.translating.evaluation import evaluate

        return evaluate(self, os.fspath(data), split, directions)

    def direction(self, source: str | None, target: str | None) -> Direction:
        if source is None and target is None and len(self.directions) == 1:
            return self.directions[0]
        if source is None or target is None:
            raise InputError(f"name the source and the target, from {', '.join(self.languages)}")
        self.description.tokens.check_known([source, target])
        self.description.notice_if_untrained(Direction(source, target))
        return Direction(source, target)

    def translate_lines(
        self, lines: Iterable[str], corpus: CorpusSpec, name: str = "the input", first_line: int = 1
    ) -> Iterator[str]:
        """With the tokens that this corpus's rows get. Errors count the lines from `first_line`."""
        encoder, lines = self._encoder(corpus.direction.source), iter(lines)
        while window := [line.strip("\r\n") for line in islice(lines, WINDOW)]:
            if (longest := max(map(len, window))) > LONGEST_LINE:
                number = first_line + list(map(len, window)).index(longest)
                raise InputError(f"{name}, line {number}: over {LONGEST_LINE:,} characters")
            rows = [[*encoder.unframed(line), END] for line in window]
            yield from self.translate_rows(rows, corpus, name, first_line)
            first_line += len(window)

    def translate_rows(
        self, rows: list[list[int]], corpus: CorpusSpec, name: str, first_line: int
    ) -> list[str]:
        """Each row is ids that end with </s>. An empty one gives an empty line."""
        framing = self._framing(corpus)
        room = self.description.max_positions[0] - len(framing.source_prefix)
        for number, row in enumerate(rows):
            if len(row) > room:
                fault = (
                    f"{name}, line {first_line + number}: it has {len(row) - 1:,} tokens, "
                    f"and the model takes {room - 1:,}"
                )
                if not self.options.truncate:
                    raise InputError(f"{fault}; split it into sentences, or ask to truncate")
                logger.warning(f"{fault}, so the rest is left out")
                rows[number] = [*row[: room - 1], END]
        order = sorted(
            (n for n, row in enumerate(rows) if len(row) > 1), key=lambda n: -len(rows[n])
        )
        jobs = self._jobs([rows[number] for number in order], framing)
        limits = (job.most_tokens for job in jobs for _ in job.rows)
        texts = [""] * len(rows)
        for number, ids, limit in zip(order, self._engine.translate(jobs, framing), limits):
            texts[number] = self.detokenizer.text(ids, corpus.direction.target)
            if len(ids) >= limit:
                logger.warning(
                    f"{name}, line {first_line + number}: its translation was cut at the limit"
                )
        return texts

    def _jobs(self, rows: list[list[int]], framing: Framing) -> list[Job]:
        """The rows come longest first."""
        budget, jobs, start = self.options.max_tokens or self._engine.batch_tokens, [], 0
        while start < len(rows):
            width = len(rows[start])
            most = (self.options.max_length or max(USUAL_LIMIT, 3 * width)) + len(
                framing.target_prefix
            )
            stop = start + max(budget // width, 1)
            jobs.append(Job(rows[start:stop], min(most, self.description.max_positions[1] - 1)))
            start = stop
        return jobs

    def _new_encoder(self, language: str) -> WordEncoder:
        if self._lacks_pieces == SENTENCEPIECE:
            raise InputError(
                "the model reads SentencePiece pieces, and its checkpoint does not hold their "
                "model; name that file with --sentencepiece-model"
            )
        if self._lacks_pieces:
            self._lacks_pieces = None
            logger.warning(
                "the checkpoint names no --bpe, so its input must already be in subwords"
            )
        return self.tokenizers.encoder(self._source_symbols, language)


def _engine(files: ModelFiles, options: Options) -> Engine:
    if options.engine == "ctranslate2":
        from fairseq_ext.translating.ctranslate2_engine import CTranslate2Engine

        return CTranslate2Engine(files, options)
    from fairseq_ext.translating.fairseq_engine import FairseqEngine

    return FairseqEngine(files, options)
