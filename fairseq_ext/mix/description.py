"""What a translation model's checkpoint says about itself. It is stored as JSON text."""

import base64
import json
import logging
from dataclasses import asdict, dataclass, field
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.language_tokens import TokenChoice
from fairseq_ext.mix.spec import MAIN, CorpusSpec
from fairseq_ext.mix.token_settings import TokenSettings

logger = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class TextSteps:
    """The options of fairseq's `--bpe` and `--tokenizer`, with `_name` for the choice."""

    bpe: dict[str, Any] = field(default_factory=dict)
    tokenizer: dict[str, Any] = field(default_factory=dict)
    piece_model: bytes | None = None


@dataclass(frozen=True)
class Description:
    tokens: TokenSettings
    # Each trained direction's kind of data and tag, which input of no corpus gets too.
    directions: dict[Direction, tuple[str, str | None]]
    steps: TextSteps
    max_positions: tuple[int, int]
    left_pad_source: bool
    symbols: list[list[str]] | None = None  # of the source and of the target
    stored_sizes: tuple[int, int] = (0, 0)  # before any token was added
    _noticed: set[Direction] = field(default_factory=set, init=False, compare=False)

    def corpus(self, direction: Direction, folders: tuple[str, ...] = ()) -> CorpusSpec:
        kind, tag = self.directions.get(direction, (MAIN, None))
        return CorpusSpec(kind, direction, folders, tag=tag)

    def notice_if_untrained(self, direction: Direction) -> None:
        if self.directions and direction not in self.directions and direction not in self._noticed:
            self._noticed.add(direction)
            result = (
                "this is zero-shot" if self.tokens.uses_languages else "no token can ask for it"
            )
            logger.warning(f"the model was not trained on {direction}, and {result}")

    def to_json(self) -> str:
        model, symbols = self.steps.piece_model, self.symbols
        return json.dumps(
            {
                "format": FORMAT,
                "tokens": asdict(self.tokens),
                "directions": [[*each, *marks] for each, marks in self.directions.items()],
                "bpe": self.steps.bpe,
                "tokenizer": self.steps.tokenizer,
                "sentencepiece_model": model and base64.b64encode(model).decode(),
                "max_positions": self.max_positions,
                "left_pad_source": self.left_pad_source,
                "dictionaries": symbols[:1] if symbols and symbols[0] == symbols[1] else symbols,
                "stored_sizes": self.stored_sizes,
            },
            ensure_ascii=False,
        )

    @classmethod
    def from_json(cls, text: str) -> "Description":
        plain = json.loads(text)
        if plain["format"] > FORMAT:
            raise InputError(
                f"the checkpoint's description has format {plain['format']}, and this release "
                f"reads up to {FORMAT}; upgrade fairseq-ext"
            )
        choices = {kind: TokenChoice(**each) for kind, each in plain["tokens"]["choices"].items()}
        model, symbols = plain["sentencepiece_model"], plain["dictionaries"]
        return cls(
            TokenSettings(**{**plain["tokens"], "choices": choices}),
            {Direction(*entry[:2]): (entry[2], entry[3]) for entry in plain["directions"]},
            TextSteps(plain["bpe"], plain["tokenizer"], model and base64.b64decode(model)),
            tuple(plain["max_positions"]),
            plain["left_pad_source"],
            symbols and [symbols[0], symbols[-1]],
            tuple(plain["stored_sizes"]),
        )
