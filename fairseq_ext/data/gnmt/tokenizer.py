"""GNMT's token ids, and a tokenizer that gives them for a SentencePiece model."""

from collections.abc import Iterable, Sequence
from itertools import chain
from os import PathLike, fspath
from typing import Protocol, SupportsInt

import numpy as np
import torch

from fairseq_ext.corpora.encoders import PieceEncoder, Rows, Symbols
from fairseq_ext.corpora.piece_models import load_piece_model, ordinary_pieces
from fairseq_ext.errors import InputError

PAD, UNK, BOS, EOS = range(4)
FIRST_ORDINARY = EOS + 1

FileName = str | PathLike[str]


class Tokenizer(Protocol):
    def segment(self, line: str, /) -> Sequence[int]: ...

    def tokenize(self, line: str, /) -> torch.Tensor: ...


class SentencePieceTokenizer:
    """Ids 0 to 3 are PAD, UNK, BOS and EOS. The model's other pieces follow in its own order."""

    def __init__(self, model_path: FileName) -> None:
        model = load_piece_model(fspath(model_path))
        ids = {piece: token for token, piece in enumerate(ordinary_pieces(model), FIRST_ORDINARY)}
        self.encoder = PieceEncoder(model, Symbols(ids, unknown=UNK, end=EOS, start=BOS))
        self.vocab_size = FIRST_ORDINARY + len(ids)
        self._model = model
        self._piece_of = {token: model.piece_to_id(piece) for piece, token in ids.items()}
        self._piece_of[UNK] = model.unk_id()

    def segment(self, line: str) -> list[int]:
        """The ids of the line, between BOS and EOS."""
        return [BOS, *self.encoder.unframed(line.removesuffix("\n").removesuffix("\r")), EOS]

    def tokenize(self, line: str) -> torch.Tensor:
        return torch.tensor(self.segment(line))

    def detokenize(self, ids: Iterable[SupportsInt]) -> str:
        """Plain text, without PAD, BOS and EOS."""
        tokens = [token for token in map(int, ids) if token not in (PAD, BOS, EOS)]
        if outside := [token for token in tokens if token not in self._piece_of]:
            raise InputError(f"id {outside[0]} is outside the vocabulary of {self.vocab_size:,}")
        return self._model.decode([self._piece_of[token] for token in tokens]) if tokens else ""


def bulk_encoder(tokenizer: Tokenizer) -> PieceEncoder | None:
    """An encoder that gives what `segment` gives. A subclass may have changed that."""
    if isinstance(tokenizer, SentencePieceTokenizer) and (
        getattr(tokenizer.segment, "__func__", None) is SentencePieceTokenizer.segment
    ):
        return tokenizer.encoder
    return None


def segmented(lines: list[str], tokenizer: Tokenizer) -> Rows:
    if encoder := bulk_encoder(tokenizer):
        return encoder.encode(lines)[0]
    rows = [tokenizer.segment(line) for line in lines]
    lengths = np.fromiter(map(len, rows), np.int32, len(rows))
    return Rows(np.fromiter(chain.from_iterable(rows), np.int32), lengths)
