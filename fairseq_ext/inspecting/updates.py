"""The rows of one update, as text."""

import logging
import re
from dataclasses import dataclass
from typing import Any

import torch

from fairseq_ext.inspecting.run import Run
from fairseq_ext.sampling.arrays import piece_of
from fairseq_ext.tokenizers import SENTENCEPIECE, PieceCodec, subword_scheme

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShownRow:
    corpus: str
    place: str  # its file and line
    source: str | None
    target: str | None


def rows_of_update(run: Run, update: int) -> list[list[ShownRow]]:
    """One list for each batch. For an update still to come, it supposes that none is skipped."""
    if update <= run.updates_done:
        dataset, batches = run.iterator.rows_of_update(update)
    else:
        if update > (last := run.cfg.optimization.max_update or update):
            logger.warning(f"the run stops at update {last:,}, unless --max-update is raised")
        ahead = update - run.updates_done - 1
        dataset, batches = run.iterator.rows_ahead(ahead, run.cfg.dataset.curriculum)
    sides = _Speller(run.task.source_dictionary), _Speller(run.task.target_dictionary)

    def shown(row: int) -> ShownRow:
        item, name = dataset[row], dataset.names[int(piece_of(dataset.offsets, row))]
        source = sides[0].text(item.get("source")) if dataset.sides == 2 else None
        return ShownRow(name, dataset.describe(row), source, sides[1].text(item.get("target")))

    return [list(map(shown, ids.tolist())) for ids in batches]


class _Speller:
    """Language tokens and <unk> stay in, because the model sees them."""

    def __init__(self, dictionary: Any) -> None:
        self._dictionary = dictionary
        self._has_pieces = (
            dictionary is not None and subword_scheme(dictionary.symbols) == SENTENCEPIECE
        )

    def text(self, ids: Any) -> str | None:
        if self._dictionary is None or not torch.is_tensor(ids):
            return None
        tokens = (
            " ".join(self._dictionary[each] for each in ids.tolist()).removesuffix("</s>").strip()
        )
        if not self._has_pieces:
            return tokens
        return PieceCodec.decode(re.sub(r" (?=<\S+> )(?!<unk>|<0x)", " ▁", tokens))  # a tag
