"""A number that can change with the epoch."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.mix.values import parse_mapping, parse_number


@dataclass(frozen=True)
class Schedule:
    """Values at given epochs. The first holds before its epoch, and the last after."""

    epochs: tuple[int, ...]
    values: tuple[float, ...]

    def at(self, epoch: int, linear: bool) -> float:
        after = bisect_right(self.epochs, epoch)
        if not linear or after in (0, len(self.epochs)):
            return self.values[max(after - 1, 0)]
        start, stop = self.epochs[after - 1 : after + 1]
        first, last = self.values[after - 1 : after + 1]
        return first + (last - first) * (epoch - start) / (stop - start)


def constant(value: float) -> Schedule:
    return Schedule((1,), (value,))


def parse_schedule(value: Any, where: str, zero_allowed: bool) -> Schedule:
    """A number, or a mapping from epochs to numbers."""
    if not (isinstance(value, dict) or (isinstance(value, str) and "{" in value)):
        return constant(parse_number(value, where, zero_allowed))
    points = {}
    for epoch, number in parse_mapping(value, where).items():
        if not str(epoch).isdecimal() or int(epoch) < 1:
            raise InputError(f"{where}: expected an epoch of 1 or more, got {epoch!r}")
        points[int(epoch)] = parse_number(number, f"{where} at epoch {epoch}", zero_allowed)
    if not points:
        raise InputError(f"{where}: the schedule is empty")
    return Schedule(tuple(sorted(points)), tuple(points[epoch] for epoch in sorted(points)))
