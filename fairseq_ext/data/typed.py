"""Sentences that were typed in, each with a direction of its own, and maybe with constraints."""

from collections.abc import Callable, Sequence

import torch

from fairseq_ext.corpora.parallel import Pair, PairOpener
from fairseq_ext.corpora.ragged import ragged_from_rows
from fairseq_ext.data.base import Batch, Window
from fairseq_ext.data.framing import TokenFormat
from fairseq_ext.data.stored import StoredCorpus
from fairseq_ext.data.translation import TranslationDataset
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.token_settings import Framing
from fairseq_ext.sampling.arrays import Array


class TypedRows(list[torch.Tensor]):
    """Carries the lines' directions through `fairseq-interactive`, which knows of none."""

    directions: Sequence[Direction] = ()


class TypedDataset(TranslationDataset):
    """Each direction is a corpus, so no batch mixes them. A batch's ids are its line numbers.

    `fairseq-interactive` hands on nothing of a batch but its source and its `constraints`. So a
    direction travels in those, as the negative numbers of its languages in two more columns.
    """

    def __init__(
        self,
        rows: Sequence[Array],
        directions: Sequence[Direction],
        framing_of: Callable[[Direction], Framing],
        token_format: TokenFormat,
        constraints: torch.Tensor | None = None,
        languages: Sequence[str] | None = None,
    ) -> None:
        """Batches name their direction only if `languages` is given."""
        lines: dict[Direction, list[int]] = {}
        for line, direction in enumerate(directions):
            lines.setdefault(direction, []).append(line)
        corpora = [
            StoredCorpus(
                str(direction),
                direction,
                framing_of(direction),
                [[Pair(ragged_from_rows("the input", [rows[line] for line in each]))]],
            )
            for direction, each in lines.items()
        ]
        super().__init__(corpora, token_format, PairOpener(token_format.eos, None, False))
        self._lines = torch.tensor([line for each in lines.values() for line in each])
        self._constraints = constraints
        if languages is not None:
            marks = torch.tensor([[~languages.index(name) for name in each] for each in directions])
            none = torch.zeros(len(rows), 1, dtype=torch.int64)
            self._constraints = torch.cat([none if constraints is None else constraints, marks], 1)

    def read(self, window: Window) -> list[Batch]:
        batches = super().read(window)
        for batch in batches:
            batch["id"] = self._lines[batch["id"]]
            if self._constraints is not None:
                batch["constraints"] = self._constraints[batch["id"]]
        return batches

    def describe(self, row_id: int, side: int = 0) -> str:
        return f"the input, line {int(self._lines[row_id]) + 1}"


def split_direction(
    constraints: torch.Tensor | None, languages: Sequence[str]
) -> tuple[torch.Tensor | None, Direction | None]:
    """Undoes what `TypedDataset` does to a batch's constraints."""
    if constraints is None or constraints[0, -1] >= 0:
        return constraints, None
    return constraints[:, :-2], Direction(
        *(languages[~mark] for mark in constraints[0, -2:].tolist())
    )
