"""SentencePiece models, and the dictionary that each implies."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sentencepiece

from fairseq_ext.corpora.all_cores import usable_cores
from fairseq_ext.errors import InputError

FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")


def load_piece_model(path: str | Path) -> Any:
    try:
        return piece_model(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (RuntimeError, ValueError):
        raise InputError(f"{path}: not a SentencePiece model; name its .model file") from None


def piece_model(content: bytes) -> Any:
    model = sentencepiece.SentencePieceProcessor()
    model.load_from_serialized_proto(content)
    return model


def train_piece_model(
    counted_lines: Iterable[tuple[str, int]],
    size: int,
    kind: str,
    character_coverage: float,
    byte_fallback: bool,
) -> bytes:
    """A model of at most `size` pieces, whose ids are those of its fairseq dictionary."""
    content = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line for line, count in counted_lines for _ in range(count)),
            model_writer=content,
            model_type=kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=character_coverage,
            byte_fallback=byte_fallback,
            bos_id=0,
            pad_id=1,
            eos_id=2,
            unk_id=3,
            num_threads=usable_cores(),
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        cause = re.sub(r".*\] *", "", str(error)) or "the text is too small"
        raise InputError(f"SentencePiece cannot train on this text: {cause}") from None
    return content.getvalue()


def ordinary_pieces(model: Any) -> list[str]:
    """In the model's order, without the special ones, which each toolkit numbers in its own way."""
    special = {model.unk_id(), model.bos_id(), model.eos_id(), model.pad_id()}
    return [
        piece
        for number, piece in enumerate(model.id_to_piece(list(range(len(model)))))
        if number not in special and piece not in FAIRSEQ_SPECIALS
    ]


def lists_alternatives(model: Any) -> bool:
    """Only a unigram model can."""
    try:
        return bool(model.nbest_encode("a", nbest_size=2))
    except (RuntimeError, ValueError):
        return False
