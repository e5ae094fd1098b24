"""A corpus as the user describes it, by flags or in a mix file."""

from dataclasses import dataclass

from fairseq_ext.mix.direction import MONOLINGUAL, Direction
from fairseq_ext.mix.schedule import Schedule

MAIN = "main"


@dataclass(frozen=True)
class TextFile:
    """One side of a corpus of text."""

    path: str
    column: int | None = None  # of a tab-separated file
    language: str = ""


@dataclass(frozen=True)
class CorpusSpec:
    kind: str  # `main`, or a name for other data in the same direction, such as `mined`
    direction: Direction
    folders: tuple[str, ...]  # its shards are those of them that hold it
    weight: Schedule | None = None
    tag: str | None = None  # a token put before each source sentence
    train_only: bool = False
    named_by_kind: bool = False  # in a run with only one direction
    # Each split's sides, if the user named them. The folders then hold only dictionaries.
    files: tuple[tuple[str, tuple[TextFile, ...]], ...] | None = None

    @property
    def name(self) -> str:
        alone = self.named_by_kind or self.direction == MONOLINGUAL
        return self.kind if alone else f"{self.kind}:{self.direction}"
