"""What each corpus has given so far, and so what it owes the next epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairseq_ext.mix.shares import Member, Sampling
from fairseq_ext.sampling.apportion import apportion


@dataclass(frozen=True)
class Quota:
    """An epoch's part of each corpus: its draws from `before` to `after`, as running totals."""

    round_number: int  # picks each corpus's shard
    before: list[int]
    after: list[int]


@dataclass(frozen=True)
class Ledger:
    """Plain data, kept in checkpoints. Corpora go by name, so the mix can change between runs."""

    seed: int  # fixes the order of rows in each pass
    epoch: int = 0  # the last one counted
    round_number: int = 0
    round_offset: int = 0  # rows of the round that earlier epochs took
    drawn: dict[str, list[int]] = field(default_factory=dict)  # by shard: draws, rows
    credit: dict[str, float] = field(default_factory=dict)


def shard_name(member: Member, round_number: int) -> str:
    return f"{member.name}#{member.shard(round_number) + 1}"


@dataclass(frozen=True)
class Mixture:
    members: Sequence[Member]
    sampling: Sampling

    def next_epoch(self, ledger: Ledger) -> tuple[Quota, Ledger]:
        epoch, round_number, offset = ledger.epoch + 1, ledger.round_number, ledger.round_offset
        shares, round_rows = self.sampling.shares(self.members, round_number, epoch)
        if offset >= round_rows:  # a schedule or new settings shortened the round
            round_number, offset = round_number + 1, 0
            shares, round_rows = self.sampling.shares(self.members, round_number, epoch)
        rows = min(self.sampling.epoch_rows or round_rows, round_rows - offset)
        names = [member.name for member in self.members]
        credit = np.array([ledger.credit.get(name, 0.0) for name in names])
        counts, credit = apportion(rows, shares, credit)

        before, after, drawn = [], [], dict(ledger.drawn)
        for member, count in zip(self.members, counts.tolist()):
            shard, size = shard_name(member, round_number), member.rows(round_number)
            draws, old_size = drawn.get(shard, (0, size))
            if old_size != size:  # other data, so begin a whole pass
                draws = -(-draws // max(old_size, 1)) * size
            before.append(draws)
            after.append(draws + count)
            drawn[shard] = [draws + count, size]
        rounds, offset = divmod(offset + rows, round_rows)
        return Quota(round_number, before, after), Ledger(
            ledger.seed,
            epoch,
            round_number + rounds,
            offset,
            drawn,
            dict(zip(names, credit.tolist())),
        )

    def ledger_before(self, epoch: int, ledger: Ledger) -> Ledger:
        """The ledger as an unbroken run would bring it to this epoch."""
        while ledger.epoch < epoch - 1:
            _, ledger = self.next_epoch(ledger)
        return ledger
