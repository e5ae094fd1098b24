"""A direction of translation, and how it is read from `en-de` or `en-pt-BR`."""

from collections.abc import Collection
from typing import NamedTuple

from fairseq_ext.errors import InputError


class Direction(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"

    @property
    def reversed(self) -> "Direction":
        return Direction(self.target, self.source)


MONOLINGUAL = Direction("", "")


def parse_direction(text: str, known_languages: Collection[str]) -> Direction:
    """The known languages decide where a pair with several hyphens splits."""
    pieces = [piece.strip() for piece in text.split("-")]
    if len(pieces) < 2 or not all(pieces) or any(len(piece.split()) > 1 for piece in pieces):
        raise InputError(f"{text!r} is not a pair of languages such as en-de")
    readings = [
        Direction("-".join(pieces[:cut]), "-".join(pieces[cut:])) for cut in range(1, len(pieces))
    ]
    known = [sum(language in known_languages for language in reading) for reading in readings]
    best = [reading for reading, count in zip(readings, known) if count == max(known)]
    if len(best) > 1:
        choices = " or ".join(f"{reading.source} to {reading.target}" for reading in best)
        raise InputError(f"{text!r} could mean {choices}; list the languages with --langs")
    return best[0]
