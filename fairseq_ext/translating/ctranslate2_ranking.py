"""Ranks CTranslate2's finished translations as fairseq does.

fairseq counts the forced language token's log-probability before it divides by the length, which
favours longer translations. CTranslate2 counts it as zero, and gives it only in a second pass.
"""

from collections.abc import Iterable
from typing import Any

Tokens = list[str]


class Ranking:
    def __init__(self, lenpen: float, batch_tokens: int) -> None:
        self._lenpen, self._batch_tokens = lenpen, batch_tokens
        self._floors: dict[tuple[str, ...], float] = {}

    def best(
        self,
        model: Any,
        results: Iterable[Any],
        sources: list[Tokens],
        empty_source: Tokens,
        start: Tokens,
    ) -> list[Tokens]:
        """Only rows whose winner could change get the second pass."""
        key = (*empty_source, *start)
        if key not in self._floors:
            # Well under the token's prior, so that a real source seldom makes it less likely.
            self._floors[key] = 2 * self._forced_scores(model, [empty_source], start)[0] - 1
        best, unsure = [], {}
        for row, result in enumerate(results):
            finalists = list(zip(result.hypotheses, result.scores))
            best.append(finalists[0][0])
            if self._winner(finalists, self._floors[key]) is not best[row]:
                unsure[row] = finalists
        if unsure:
            forced = self._forced_scores(model, [sources[row] for row in unsure], start)
            for (row, finalists), score in zip(unsure.items(), forced):
                best[row] = self._winner(finalists, score)
        return best

    def _winner(self, finalists: list[tuple[Tokens, float]], forced_score: float) -> Tokens:
        """The length counts </s>, which the tokens lack."""
        return max(
            finalists, key=lambda each: each[1] + forced_score / (len(each[0]) + 1) ** self._lenpen
        )[0]

    def _forced_scores(self, model: Any, sources: list[Tokens], start: Tokens) -> list[float]:
        results = model.score_batch(
            sources,
            [start] * len(sources),
            max_batch_size=self._batch_tokens,
            batch_type="tokens",
            max_input_length=0,
        )
        return [sum(each.log_probs[:-1]) for each in results]
