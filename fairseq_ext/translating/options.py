"""What a translator is asked to do, and what each of its engines must offer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fairseq_ext.errors import raise_all
from fairseq_ext.mix.description import Description
from fairseq_ext.mix.token_settings import Framing

ENGINES = ("fairseq", "ctranslate2")
PRECISIONS = ("float32", "float16", "bfloat16", "int8")


@dataclass(frozen=True)
class ModelFiles:
    """All but the checkpoints are for those that do not describe themselves."""

    checkpoints: tuple[str, ...]
    dictionary: str | None = None  # a file, or a folder with dict.LANG.txt
    sentencepiece_model: str | None = None
    langs: str | None = None  # a list, or a file with one
    user_dir: str | None = None


@dataclass(frozen=True)
class Options:
    engine: str = "fairseq"
    device: str = "auto"
    precision: str = "float32"
    beam: int = 5
    lenpen: float = 1.0
    unkpen: float = 0.0
    no_repeat_ngram_size: int = 0
    max_length: int | None = None
    max_tokens: int | None = None
    truncate: bool = False

    def __post_init__(self) -> None:
        kind, _, number = self.device.partition(":")
        faults = {
            f"engine is {self.engine!r}, and must be {' or '.join(ENGINES)}": self.engine
            not in ENGINES,
            f"precision is {self.precision!r}, and must be one of {', '.join(PRECISIONS)}": (
                self.precision not in PRECISIONS
            ),
            f"device is {self.device!r}, and must be auto, cpu, cuda or cuda:N": (
                self.device not in ("auto", "cpu", "cuda")
                and not (kind == "cuda" and number.isdigit())
            ),
            "beam, max_length and max_tokens must be 1 or more": any(
                each is not None and each < 1
                for each in (self.beam, self.max_length, self.max_tokens)
            ),
            "lenpen must be from -10 to 10": not -10 <= self.lenpen <= 10,
            "no_repeat_ngram_size must be 0 or more": self.no_repeat_ngram_size < 0,
            "int8 needs the engine ctranslate2": self.precision == "int8"
            and self.engine == "fairseq",
            "unkpen needs the engine fairseq": self.unkpen and self.engine != "fairseq",
        }
        raise_all((fault for fault, present in faults.items() if present), "bad options")


class Job(NamedTuple):
    """One batch."""

    rows: Sequence[list[int]]  # with </s>, and without language tokens
    most_tokens: int  # of a translation, with its language token and without </s>


class Engine(Protocol):
    description: Description
    batch_tokens: int  # the source tokens in a batch that suit it

    def translate(self, jobs: Sequence[Job], framing: Framing) -> Iterable[list[int]]:
        """The best translation of each row of each job, with its language token, if any."""
