"""How language tokens are spelled, and which one a side of a corpus gets."""

from dataclasses import dataclass
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.mix.direction import Direction

STYLES = {"multilingual": "__{}__", "mbart": "[{}]"}
KINDS = ("dae", "mined")


@dataclass(frozen=True)
class TokenChoice:
    """fairseq's spec for each side: None, or `src` or `tgt` with an optional `.dae` or `.mined`."""

    encoder: str | None = None
    decoder: str | None = None

    def symbols(self, direction: Direction, style: str) -> tuple[str | None, str | None]:
        encoder = decoder = None
        if self.encoder:
            language = direction.source if self.encoder.startswith("src") else direction.target
            encoder = spell(language, style, self.encoder)
        if self.decoder:
            decoder = spell(direction.target, style, self.decoder)
        return encoder, decoder


def spell(language: str, style: str, spec: str) -> str:
    suffix = next((f"_{kind}" for kind in KINDS if spec.endswith(kind)), "")
    return STYLES[style].format(language + suffix)


def parse_token_choice(value: Any, where: str) -> TokenChoice:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(f"{where}: expected a pair such as ('src', 'tgt'), got {value!r}")
    for spec, sides in zip(value, (["src", "tgt"], ["tgt"])):
        if spec is not None and str(spec).split(".")[0] not in sides:
            raise InputError(f"{where}: expected None or {' or '.join(sides)}, got {spec!r}")
    return TokenChoice(*value)
