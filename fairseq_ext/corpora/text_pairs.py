"""Opens corpora of text, through the cache, and checks that their sides belong together."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from fairseq_ext.corpora.encoders import WordEncoder
from fairseq_ext.corpora.ragged import Ragged
from fairseq_ext.corpora.text_cache import CachedText, cached_text
from fairseq_ext.errors import InputError
from fairseq_ext.mix.spec import TextFile


class TextOpener:
    """`encoder_of` takes a side and its language. In training, an empty side drops its pair."""

    def __init__(self, encoder_of: Callable[[int, str], WordEncoder], training: bool) -> None:
        self._encoder_of, self._training = encoder_of, training
        self._open: WeakValueDictionary[object, CachedText] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return TextOpener, (self._encoder_of, self._training)

    def open(self, files: Sequence[TextFile]) -> "TextSides":
        texts = []
        for side, file in enumerate(files):
            encoder = self._encoder_of(side, file.language)
            texts.append(self._open.get((file, encoder.key)) or cached_text(file, encoder))
            self._open[file, encoder.key] = texts[-1]
        return TextSides(texts, drops_empty=self._training and len(texts) > 1)


def common_lines(paths: Sequence[str], lines: Sequence[int], filled: Sequence[int]) -> int:
    """`filled` counts to each side's last line with text. Blank ones after it may be missing."""
    shorter, longer = int(np.argmin(lines)), int(np.argmax(filled))
    if filled[longer] > lines[shorter]:
        raise InputError(
            f"{paths[longer]}, line {lines[shorter] + 1}: {paths[shorter]} has no such line; "
            f"the sides have {lines[longer]:,} and {lines[shorter]:,} lines"
        )
    return lines[shorter]


class TextSides:
    def __init__(self, texts: Sequence[CachedText], drops_empty: bool) -> None:
        self._texts, self.drops_empty = texts, drops_empty
        self.files = [text.file for text in texts]
        filled = [text.counts.filled_lines for text in texts]
        lines = common_lines(
            [file.path for file in self.files], [len(text.rows) for text in texts], filled
        )
        lines = max(filled) if drops_empty else lines
        self.rows: list[Ragged] = [text.rows.first(lines) for text in texts]

    @property
    def unknown_rates(self) -> list[float]:
        return [text.counts.unknown / max(text.counts.tokens, 1) for text in self._texts]

    def empty_rows(self, start: int = 0, stop: int | None = None) -> Any:
        """Which of these rows have nothing but </s> on a side."""
        return np.any([side.lengths[start:stop] == 1 for side in self.rows], axis=0)

    def summary(self) -> str:
        rates = " and ".join(f"{rate:.2%}" for rate in self.unknown_rates)
        facts = [f"{len(self.rows[0]):,} lines", f"unknown tokens {rates}"]
        if self.drops_empty and (empty := np.count_nonzero(self.empty_rows())):
            facts.append(f"{empty:,} dropped for an empty side")
        if self.rows[0].tokenizations:
            cells = sum(int(side.lengths.sum()) * len(side.tokenizations) for side in self.rows)
            filled = sum(
                int(each.lengths.sum()) for side in self.rows for each in side.tokenizations
            )
            facts.append(f"subword sampling pads up to {1 - filled / max(cells, 1):.1%}")
        return ", ".join(facts)
