"""Turns the options about text into tokenizers, and into openers of text corpora."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from fairseq.data import Dictionary

from fairseq_ext.corpora import piece_models
from fairseq_ext.corpora.encoders import SubwordSampling, Symbols, WordEncoder
from fairseq_ext.corpora.text_pairs import TextOpener
from fairseq_ext.data.dictionaries import dictionary_of
from fairseq_ext.errors import InputError
from fairseq_ext.mix.description import TextSteps
from fairseq_ext.mix.values import parse_number
from fairseq_ext.tasks.text_config import TextConfig
from fairseq_ext.tokenizers import Tokenizers, symbols_of

logger = logging.getLogger(__name__)

DEFAULT_ALPHA = 0.1
MOST_NBEST = 512  # SentencePiece's own limit


def given_steps(bpe: Any, tokenizer: Any) -> TextSteps:
    def chosen(options: Any) -> dict[str, Any]:
        return options if isinstance(options, dict) and options.get("_name") else {}

    return TextSteps(chosen(bpe), chosen(tokenizer))


def implied_dictionary(tokenizers: Tokenizers) -> Dictionary | None:
    model = tokenizers.piece_model
    return None if model is None else dictionary_of(piece_models.ordinary_pieces(model))


def for_files(cfg: TextConfig, tokenizers: Tokenizers) -> Tokenizers:
    """Under `--dataset-impl raw`, files are already split."""
    return Tokenizers(TextSteps()) if cfg.dataset_impl == "raw" else tokenizers


def storable_steps(tokenizers: Tokenizers) -> TextSteps:
    """With the model itself, and without the options that only training has."""
    try:
        model = tokenizers.piece_model
    except InputError as error:
        logger.warning(f"checkpoints will not hold the SentencePiece model: {error}")
        return TextSteps({}, tokenizers.steps.tokenizer)
    if model is None:
        return tokenizers.steps
    bpe = {key: tokenizers.steps.bpe[key] for key in ("_name", "sentencepiece_model")}
    return TextSteps(bpe, tokenizers.steps.tokenizer, model.serialized_model_proto())


def suits(steps: TextSteps, symbols: Sequence[str]) -> bool:
    """Whether a dictionary's commonest symbols are this SentencePiece model's, if there is one."""
    if steps.piece_model is None:
        return True
    pieces = set(piece_models.ordinary_pieces(piece_models.piece_model(steps.piece_model)))
    common = symbols[len(piece_models.FAIRSEQ_SPECIALS) : 2000]
    return sum(symbol in pieces for symbol in common) >= 0.8 * len(common)


def text_opener(
    cfg: TextConfig,
    tokenizers: Tokenizers,
    dictionaries: Sequence[Dictionary],
    sizes: Sequence[int],
    training: bool,
) -> TextOpener:
    if tokenizers.steps.bpe.get("sentencepiece_enable_sampling") and cfg.subword_samples == 1:
        raise InputError(
            "--sentencepiece-enable-sampling cannot be repeated after a resume, or on another "
            "rank; use --subword-samples N"
        )
    used = for_files(cfg, tokenizers)
    if tokenizers and not used:
        logger.info("under --dataset-impl raw, text files are only split on white space")
    sampling = _sampling(cfg, used) if training and cfg.subword_samples > 1 else None
    sides = [
        symbols_of(each.symbols, size, each.unk(), each.eos())
        for each, size in zip(dictionaries, sizes)
    ]
    return TextOpener(partial(_encoder, used, sides, sampling), training)


def _encoder(
    tokenizers: Tokenizers,
    sides: Sequence[Symbols],
    sampling: SubwordSampling | None,
    side: int,
    language: str,
) -> WordEncoder:
    return tokenizers.encoder(sides[side], language, sampling)


def _sampling(cfg: TextConfig, tokenizers: Tokenizers) -> SubwordSampling:
    bpe = tokenizers.steps.bpe
    if tokenizers.piece_model is None:
        raise InputError("--subword-samples needs --bpe sentencepiece, and no --dataset-impl raw")
    if not piece_models.lists_alternatives(tokenizers.piece_model):
        raise InputError(
            f"--subword-samples needs a unigram model, and {bpe['sentencepiece_model']} is a BPE "
            "model, or another kind with only one split of each sentence"
        )
    if not 2 <= cfg.subword_nbest <= MOST_NBEST:
        raise InputError(f"--subword-nbest is {cfg.subword_nbest}, and goes from 2 to {MOST_NBEST}")
    alpha = bpe.get("sentencepiece_alpha")
    alpha = DEFAULT_ALPHA if alpha is None else parse_number(alpha, "--sentencepiece-alpha", True)
    return SubwordSampling(cfg.subword_samples, cfg.subword_nbest, alpha)
