"""Each corpus's share of an epoch, and how long a round over the data is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.mix.schedule import Schedule, constant
from fairseq_ext.sampling.arrays import Array

METHODS = ("concat", "uniform", "temperature", "unimax", "RoundRobin")
LONGEST_ROUND = 1.5  # times all rows, as in fairseq


@dataclass(frozen=True)
class Member:
    """A corpus as sampling sees it. The members of a family share one weight, by their sizes."""

    name: str
    family: str
    shard_rows: tuple[int, ...]
    repeats: int = 1
    weight: Schedule | None = None

    def shard(self, round_number: int) -> int:
        return round_number % len(self.shard_rows)

    def rows(self, round_number: int) -> int:
        return self.shard_rows[self.shard(round_number)]


@dataclass(frozen=True)
class Sampling:
    method: str = "concat"
    temperature: Schedule = field(default=constant(1.5))
    linear: bool = False  # whether schedules move evenly between their points, or in steps
    max_repeats: float = 4  # for unimax
    round_rows: int | None = None
    epoch_rows: int | None = None  # cuts a round into several epochs

    def shares(self, members: Sequence[Member], round_number: int, epoch: int) -> tuple[Array, int]:
        """Shares that sum to 1, and the rows in a round."""
        sizes: Counter[str] = Counter()
        for member in members:
            sizes[member.family] += member.rows(round_number) * member.repeats
        weights = self._weights(members, sizes, epoch)
        total = sum(weights.values())
        if total == 0:
            raise InputError(f"epoch {epoch} has no corpus with both rows and a weight above 0")
        shares = [
            weights[member.family] / total * member.rows(round_number) * member.repeats
            / max(sizes[member.family], 1)
            for member in members
        ]  # fmt: skip
        if self.method == "unimax":
            return np.array(shares), max(min(self._unimax_budget(sizes), int(total + 1e-6)), 1)
        return np.array(shares), self.round_rows or _round_rows(sizes, weights)

    def check(self, members: Sequence[Member]) -> None:
        """Fail now if a schedule will ever leave an epoch without a corpus."""
        for epoch in sorted({epoch for m in members if m.weight for epoch in m.weight.epochs}):
            self.shares(members, 0, epoch)

    def _weights(
        self, members: Sequence[Member], sizes: Counter[str], epoch: int
    ) -> dict[str, float]:
        weights: dict[str, float]
        if given := {m.family: m.weight.at(epoch, self.linear) for m in members if m.weight}:
            weights = given
        elif self.method == "concat":
            weights = dict(sizes)
        elif self.method == "unimax":
            weights = _unimax(sizes, self._unimax_budget(sizes), self.max_repeats)
        elif self.method == "temperature":
            whole: Counter[str] = Counter()
            for member in members:
                whole[member.family] += sum(member.shard_rows) * member.repeats
            # A low temperature would underflow fractions of the total, but not of the largest.
            power = 1.0 / self.temperature.at(epoch, self.linear)
            scale = max(whole.values()) if power > 50 else whole.total()
            weights = {family: (rows / max(scale, 1)) ** power for family, rows in whole.items()}
        else:
            weights = dict.fromkeys(sizes, 1.0)
        return {family: weights[family] if rows else 0 for family, rows in sizes.items()}

    def _unimax_budget(self, sizes: Counter[str]) -> int:
        return self.round_rows or sizes.total()


def _round_rows(sizes: Counter[str], weights: dict[str, float]) -> int:
    """The largest corpus once and the others in proportion, rounded as fairseq rounds it."""
    if weights == sizes:
        return sizes.total()
    largest = max((family for family in sizes if weights[family]), key=sizes.__getitem__)
    rows = np.cumsum([weight / weights[largest] * sizes[largest] for weight in weights.values()])
    return int(min(rows[-1], sizes.total() * LONGEST_ROUND))


def _unimax(sizes: Counter[str], budget: float, max_repeats: float) -> dict[str, float]:
    """Chung et al. (2023): from the smallest up, an even part of what is left, or the cap."""
    rows = {}
    for done, family in enumerate(sorted(sizes, key=sizes.__getitem__)):
        rows[family] = min(budget / (len(sizes) - done), int(sizes[family] * max_repeats))
        budget -= rows[family]
    return rows
