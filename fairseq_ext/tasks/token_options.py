"""Turns the options about language tokens into settings, with what a checkpoint says of them."""

import logging
from collections.abc import Iterable
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.mix.language_tokens import TokenChoice, parse_token_choice
from fairseq_ext.mix.spec import MAIN
from fairseq_ext.mix.token_settings import TokenSettings
from fairseq_ext.mix.values import list_entries, parse_mapping

logger = logging.getLogger(__name__)

DEFAULT_STYLE = "multilingual"


def token_settings(cfg: Any, languages: list[str], tags: Iterable[str] = ()) -> TokenSettings:
    style = cfg.lang_tok_style or DEFAULT_STYLE
    return TokenSettings(
        languages,
        _choices(cfg),
        style,
        _specs(cfg),
        cfg.lang_tok_replacing_bos_eos,
        cfg.enable_lang_ids,
        style == "mbart" or "mono_dae" in parse_mapping(cfg.extra_data or {}, "--extra-data"),
        sorted(set(tags)),
    )


def given_flags(cfg: Any, languages: list[str] | None) -> dict[str, object]:
    """Those of `flags_of` that the user set."""
    flags = flags_of(token_settings(cfg, languages or []))
    defaults = {
        "--lang-tok-style": not cfg.lang_tok_style,
        "--langtoks-specs": cfg.langtoks_specs == "",
    }
    given = {flag: value for flag, value in flags.items() if value and not defaults.get(flag)}
    return {**given, "--langtoks-specs": ""} if cfg.langtoks_specs is None else given


def flags_of(tokens: TokenSettings) -> dict[str, object]:
    """What decides the added tokens. With other values, a model would give another language."""
    main = tokens.choices[MAIN]
    return {
        "--encoder-langtok": main.encoder,
        "--decoder-langtok": main.decoder,
        "--langs": ",".join(tokens.languages),
        "--lang-tok-style": tokens.style,
        "--langtoks-specs": ",".join(tokens.specs),
        "--lang-tok-replacing-bos-eos": tokens.replacing,
        "--enable-lang-ids": tokens.language_ids,
        **{
            f"--langtoks for {kind}": (choice.encoder, choice.decoder)
            for kind, choice in tokens.choices.items()
            if kind != MAIN
        },
    }


def contradictions(given: dict[str, object], trained: TokenSettings) -> list[str]:
    harmless = () if trained.uses_languages else ("--langs", "--lang-tok-style")
    return [
        f"{flag} was {value} in training, and is {given[flag]} here"
        for flag, value in flags_of(trained).items()
        if given.get(flag, value) != value and flag not in harmless and (value or flag != "--langs")
    ]


def inherit_tokens(cfg: Any, trained: TokenSettings) -> None:
    """Fill in the options that the user left out."""
    main = trained.choices[MAIN]
    given = _choices(cfg)
    chosen = TokenChoice(given[MAIN].encoder or main.encoder, given[MAIN].decoder or main.decoder)
    kinds = {**(trained.choices if cfg.path else {}), **given, MAIN: chosen}
    cfg.langtoks = {kind: [choice.encoder, choice.decoder] for kind, choice in kinds.items()}
    cfg.lang_tok_style = cfg.lang_tok_style or trained.style
    if cfg.langtoks_specs == "":
        cfg.langtoks_specs = trained.specs or (None if chosen == main else "")
    cfg.lang_tok_replacing_bos_eos |= trained.replacing
    cfg.enable_lang_ids |= trained.language_ids


def _specs(cfg: Any) -> list[str]:
    if cfg.langtoks_specs is None:
        return []
    return [spec for spec, _ in list_entries(cfg.langtoks_specs or MAIN, "--langtoks-specs")]


def _choices(cfg: Any) -> dict[str, TokenChoice]:
    choices = {
        kind: parse_token_choice(value, f"--langtoks for {kind}")
        for kind, value in parse_mapping(cfg.langtoks or {}, "--langtoks").items()
    }
    flags = TokenChoice(cfg.encoder_langtok, "tgt" if cfg.decoder_langtok else None)
    main = choices.setdefault(MAIN, flags)
    if flags.encoder not in (None, main.encoder) or flags.decoder not in (None, main.decoder):
        raise InputError("--langtoks for main contradicts --encoder-langtok or --decoder-langtok")
    return choices
