"""Which tokens a run adds to its dictionaries, and which of them go around a corpus's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairseq_ext.errors import InputError
from fairseq_ext.mix.language_tokens import TokenChoice, spell
from fairseq_ext.mix.spec import MAIN, CorpusSpec


@dataclass(frozen=True)
class Framing:
    source_prefix: tuple[int, ...]
    target_prefix: tuple[int, ...]
    source_end: int  # </s>, or the language token that replaces it
    decoder_start: int  # likewise
    language_ids: tuple[int, int] | None = None


@dataclass(frozen=True)
class TokenSettings:
    languages: list[str]
    choices: dict[str, TokenChoice]  # for each kind of data
    style: str
    specs: list[str]  # each adds a token for every language
    replacing: bool  # whether language tokens replace </s>
    language_ids: bool
    mask: bool
    tags: list[str]

    @property
    def uses_languages(self) -> bool:
        return self.language_ids or set(self.choices.values()) != {TokenChoice()}

    def language_tokens(self) -> dict[tuple[str, str], str]:
        return {
            (spec, language): spell(language, self.style, spec)
            for spec in self.specs
            for language in self.languages
        }

    def added_symbols(self) -> list[str]:
        """In the order in which they follow the dictionary file's entries."""
        return [*self.language_tokens().values(), *["<mask>"] * self.mask, *self.tags]

    def framing(self, corpus: CorpusSpec, ids: Sequence[Mapping[str, int]], eos: int) -> Framing:
        """`ids` are those of the source's symbols, and of the target's."""
        choice = self.choices.get(corpus.kind, self.choices[MAIN])
        encoder, decoder = (
            (_id_of(symbol, known, corpus),) if symbol else ()
            for known, symbol in zip(ids, choice.symbols(corpus.direction, self.style))
        )
        tag = (_id_of(corpus.tag, ids[0], corpus),) if corpus.tag else ()
        numbers = None
        if self.language_ids:
            numbers = self._number(corpus.direction.source), self._number(corpus.direction.target)
        if self.replacing:
            return Framing(tag, (), (*encoder, eos)[0], (*decoder, eos)[0], numbers)
        return Framing(encoder + tag, decoder, eos, eos, numbers)

    def check_known(self, languages: Sequence[str]) -> None:
        if unknown := [name for name in dict.fromkeys(languages) if name not in self.languages]:
            raise InputError(
                f"unknown language {', '.join(unknown)}; "
                f"the languages are {', '.join(self.languages)}"
            )

    def _number(self, language: str) -> int:
        if language not in self.languages:
            raise InputError(f"{language} has no language id; list all languages with --langs")
        return self.languages.index(language) + 1  # 0 is fairseq's unknown language


def _id_of(symbol: str, ids: Mapping[str, int], corpus: CorpusSpec) -> int:
    if symbol not in ids:
        if symbol == corpus.tag:
            raise InputError(f"{corpus.name} has the tag {symbol}, which the model does not know")
        raise InputError(
            f"{corpus.name} needs the token {symbol}; list its language in --langs, and its "
            "kind (main, mined or dae) in --langtoks-specs"
        )
    return ids[symbol]
