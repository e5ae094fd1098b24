"""Text to ids and back, by fairseq's `--tokenizer` and `--bpe`. SentencePiece needs no fairseq."""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_ext.corpora import piece_models
from fairseq_ext.corpora.encoders import PieceEncoder, SubwordSampling, Symbols, WordEncoder
from fairseq_ext.errors import InputError
from fairseq_ext.mix.description import TextSteps
from fairseq_ext.mix.values import names_file

SENTENCEPIECE = "sentencepiece"
WORD_START = "\u2581"
BYTE_PIECES = re.compile("(?:<0x[0-9A-F]{2}>)+")


class Tokenizers:
    """Nothing is loaded until it is needed, so binarized data runs whatever the options say."""

    def __init__(self, steps: TextSteps) -> None:
        self.steps = steps
        self._built: dict[tuple[str, str | None], Any] = {}
        self._encoders: dict[object, WordEncoder] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizers, (self.steps,)

    def __bool__(self) -> bool:
        return bool(self.steps.bpe or self.steps.tokenizer)

    @cached_property
    def piece_model(self) -> Any:
        """The SentencePiece model, if there is one."""
        if self.steps.piece_model is not None:
            return piece_models.piece_model(self.steps.piece_model)
        if self.steps.bpe.get("_name") != SENTENCEPIECE:
            return None
        if self.steps.bpe.get("sentencepiece_model") in (None, "???"):
            raise InputError("--bpe sentencepiece needs --sentencepiece-model")
        return piece_models.load_piece_model(self.steps.bpe["sentencepiece_model"])

    def bpe(self) -> Any:
        """An object with fairseq's `encode` and `decode`, or None."""
        if self.piece_model is not None:
            return PieceCodec(self.piece_model)
        return self._fairseqs("bpe", self.steps.bpe)

    def tokenizer(self, language: str) -> Any:
        return self._fairseqs("tokenizer", self._tokenizer_options(language))

    def encoder(
        self, symbols: Symbols, language: str, sampling: SubwordSampling | None = None
    ) -> WordEncoder:
        tokenizer, model = self.tokenizer(language), self.piece_model
        if (key := (symbols, tokenizer, sampling)) not in self._encoders:
            steps = [each.encode for each in (tokenizer, model is None and self.bpe()) if each]
            options = self._tokenizer_options(language), self.steps.bpe if model is None else {}
            steps_key = list(map(_with_file_contents, options))
            self._encoders[key] = (
                WordEncoder(symbols, steps, steps_key)
                if model is None
                else PieceEncoder(model, symbols, steps, steps_key, sampling)
            )
        return self._encoders[key]

    def _tokenizer_options(self, language: str) -> dict[str, Any]:
        """Moses's rules depend on the language."""
        options = self.steps.tokenizer
        if options.get("_name") == "moses" and language:
            return {**options, "source_lang": language, "target_lang": language}
        return options

    def _fairseqs(self, kind: str, options: dict[str, Any]) -> Any:
        if options and (kind, options.get("source_lang")) not in self._built:
            from fairseq.data import encoders
            from omegaconf import OmegaConf
            from omegaconf.errors import OmegaConfBaseException

            try:
                built = getattr(encoders, f"build_{kind}")(OmegaConf.create(options))
            except (ImportError, OSError, KeyError, OmegaConfBaseException) as error:
                raise InputError(f"cannot load --{kind} {options['_name']}: {error}") from None
            self._built[kind, options.get("source_lang")] = built
        return self._built[kind, options.get("source_lang")] if options else None


class PieceCodec:
    """fairseq's `--bpe sentencepiece`, for a model in memory. It also joins byte pieces."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def encode(self, text: str) -> str:
        return " ".join(self._model.encode(text, out_type=str))

    @staticmethod
    def decode(pieces: str) -> str:
        text = pieces.replace(" ", "").replace(WORD_START, " ").strip()
        return BYTE_PIECES.sub(_from_bytes, text) if "<0x" in text else text


def symbols_of(symbols: Sequence[str], size: int, unknown: int = 3, end: int = 2) -> Symbols:
    """The first `size`. Later ones are language tokens, which text must never become."""
    return Symbols(dict(zip(symbols, range(size))), unknown, end)


def subword_scheme(symbols: Sequence[str]) -> str | None:
    """The `--post-process` value that a dictionary's entries call for."""
    some = symbols[:2000]
    if sum(symbol.startswith(WORD_START) for symbol in some) > len(some) / 20:
        return SENTENCEPIECE
    return "@@ " if sum(symbol.endswith("@@") for symbol in some) > len(some) / 20 else None


def _from_bytes(match: re.Match[str]) -> str:
    data = bytes.fromhex(match[0].replace("<0x", "").replace(">", ""))
    return re.sub("[\r\n]", " ", data.decode(errors="replace"))


def _with_file_contents(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: hashlib.blake2b(Path(value).read_bytes()).hexdigest() if names_file(value) else value
        for name, value in options.items()
    }
