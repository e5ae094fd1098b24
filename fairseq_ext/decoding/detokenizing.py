"""Turns a model's ids, and a corpus's references, into the text that people read."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice

from fairseq_ext.corpora.parallel import Pair
from fairseq_ext.corpora.text_lines import read_lines
from fairseq_ext.errors import InputError
from fairseq_ext.mix.description import TextSteps
from fairseq_ext.tokenizers import SENTENCEPIECE, PieceCodec, Tokenizers, subword_scheme

START, PAD, END, UNKNOWN = range(4)
# As in fairseq, so that it never matches a translation's <unk>.
UNKNOWN_IN_REFERENCE = "UNKNOWNTOKENINREF"


class Detokenizer:
    """Subwords are joined by `scheme`, or by the run's --bpe, or as the dictionary shows."""

    def __init__(
        self,
        symbols: Sequence[str],
        hidden: Collection[int],
        tokenizers: Tokenizers,
        scheme: str | None = None,
    ) -> None:
        self._symbols, self._hidden = symbols, {START, PAD, END, *hidden}
        self._tokenizers = tokenizers
        if scheme is None and tokenizers.steps.bpe:
            self._join = tokenizers.bpe().decode
        else:
            self._join = _joiner(scheme or subword_scheme(symbols))

    def text(self, ids: Iterable[int], language: str, unknown: str = "<unk>") -> str:
        symbols, hidden = self._symbols, self._hidden
        tokens = [
            unknown if each == UNKNOWN else symbols[each] for each in ids if each not in hidden
        ]
        return self._detokenized(self._join(" ".join(tokens)), language)

    def references(
        self, pair: Pair, language: str, read_with: TextSteps, most: int | None = None
    ) -> list[str]:
        """A text file's own lines, which have lost nothing to unknown tokens.

        They pass through only the steps that they were not `read_with`.
        """
        count = min(len(pair), len(pair) if most is None else most)
        if pair.text is not None:
            lines = list(islice(read_lines(pair.text.files[1]), count))
            if read_with.tokenizer:
                return lines
            return [
                self._detokenized(line if read_with.bpe else self._join(line), language)
                for line in lines
            ]
        rows = (pair.sides[1][row].tolist() for row in range(count))
        return [self.text(ids, language, UNKNOWN_IN_REFERENCE) for ids in rows]

    def _detokenized(self, text: str, language: str) -> str:
        tokenizer = self._tokenizers.tokenizer(language)
        return tokenizer.decode(text) if tokenizer else text


def _joiner(scheme: str | None) -> Callable[[str], str]:
    if scheme in (None, SENTENCEPIECE):
        return PieceCodec.decode if scheme else str
    from fairseq.data.data_utils import post_process

    try:
        post_process("", scheme)
    except NotImplementedError:
        raise InputError(
            f"{scheme!r} is no way to join subwords; try sentencepiece or subword_nmt"
        ) from None
    return lambda tokens: post_process(tokens, scheme)
