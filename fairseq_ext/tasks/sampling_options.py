"""Turns the sampling options into weights and a `Sampling`."""

import logging
from collections.abc import Sequence

from fairseq_ext.errors import InputError, flag, raise_all
from fairseq_ext.mix.from_flags import with_weights
from fairseq_ext.mix.schedule import parse_schedule
from fairseq_ext.mix.shares import METHODS, Sampling
from fairseq_ext.mix.spec import CorpusSpec
from fairseq_ext.mix.values import parse_number
from fairseq_ext.tasks.planned_config import PlannedConfig
from fairseq_ext.text_files import read_text

logger = logging.getLogger(__name__)


def choice_faults(cfg: object, **choices: Sequence[object]) -> list[str]:
    return [
        f"{flag(name)} is {getattr(cfg, name)!r}, and must be one of "
        + ", ".join(str(value) for value in allowed if value is not None)
        for name, allowed in choices.items()
        if getattr(cfg, name) not in allowed
    ]


def count_faults(cfg: object, *names: str) -> list[str]:
    return [
        f"{flag(name)} is {getattr(cfg, name)}, and must be 1 or more"
        for name in names
        if getattr(cfg, name) is not None and getattr(cfg, name) < 1
    ]


def weighted(corpora: list[CorpusSpec], cfg: PlannedConfig) -> list[CorpusSpec]:
    sources = {
        "the mix file": any(corpus.weight for corpus in corpora),
        "--sampling-weights": cfg.sampling_weights is not None,
        "--sampling-weights-from-file": cfg.sampling_weights_from_file is not None,
    }
    given = [source for source, present in sources.items() if present]
    if len(given) > 1:
        raise InputError(f"both {given[0]} and {given[1]} give weights; keep one of them")
    if given and cfg.sampling_method == "unimax":
        raise InputError(f"--sampling-method unimax sets the shares itself, but so does {given[0]}")
    if given and cfg.sampling_method in ("uniform", "temperature"):
        logger.warning(f"{given[0]} sets the shares, not --sampling-method {cfg.sampling_method}")
    if path := cfg.sampling_weights_from_file:
        return with_weights(corpora, read_text(path), path)
    if cfg.sampling_weights is not None:
        return with_weights(corpora, cfg.sampling_weights, "--sampling-weights")
    return corpora


def sampling_from(cfg: PlannedConfig) -> Sampling:
    raise_all(
        choice_faults(cfg, sampling_method=METHODS, sampling_schedule=("step", "linear"))
        + count_faults(cfg, "virtual_data_size", "virtual_epoch_size", "required_seq_len_multiple"),
        "bad options",
    )
    for name, method in (("sampling_temperature", "temperature"), ("unimax_max_repeats", "unimax")):
        if getattr(cfg, name) is not None and cfg.sampling_method != method:
            logger.warning(f"{flag(name)} has no effect without --sampling-method {method}")
    temperature, max_repeats = Sampling.temperature, Sampling.max_repeats
    if cfg.sampling_temperature is not None:
        temperature = parse_schedule(cfg.sampling_temperature, "--sampling-temperature", False)
    if cfg.unimax_max_repeats is not None:
        max_repeats = parse_number(cfg.unimax_max_repeats, "--unimax-max-repeats", False)
    return Sampling(
        cfg.sampling_method,
        temperature,
        cfg.sampling_schedule == "linear",
        max_repeats,
        cfg.virtual_data_size,
        cfg.virtual_epoch_size,
    )
