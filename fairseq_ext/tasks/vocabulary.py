"""A multilingual run's dictionaries, with its language tokens and tags."""

from collections.abc import Sequence

from fairseq.data import Dictionary

from fairseq_ext.mix.spec import CorpusSpec
from fairseq_ext.mix.token_settings import Framing, TokenSettings


class Vocabulary:
    """All source languages share one dictionary, and so do all target languages."""

    def __init__(
        self,
        tokens: TokenSettings,
        dictionaries: Sequence[Dictionary],
        stored_sizes: tuple[int, int] | None = None,
    ) -> None:
        """Pass `stored_sizes` if the dictionaries already have the added tokens."""
        self.tokens, self.dictionaries = tokens, dictionaries
        self.source, self.target = dictionaries
        self.stored_sizes = stored_sizes or (len(self.source), len(self.target))
        for dictionary in dictionaries:
            for symbol in tokens.added_symbols():
                dictionary.add_symbol(symbol)

    def framing(self, corpus: CorpusSpec) -> Framing:
        ids = self.source.indices, self.target.indices
        return self.tokens.framing(corpus, ids, self.source.eos())

    def added_ids(self, side: int) -> set[int]:
        return set(map(self.dictionaries[side].index, self.tokens.added_symbols()))
