"""The iterator's saved state: enough to compute again any batch that a run has served."""

from dataclasses import asdict, dataclass, field
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.mix.ledger import Ledger
from fairseq_ext.sampling.layout import Budget
from fairseq_ext.sampling.length_classes import Limits

FORMAT = 2


@dataclass
class Stage:
    """One way of batching what is left of an epoch. A resume with other settings adds one."""

    budget: Budget
    limits: Limits
    block: int
    shuffle: bool
    cursor: int = 0  # batches consumed by all ranks together
    length_groups: int = 1  # in each batch; format 1 lacks the key, and has one


@dataclass
class Mark:
    """From this update on, each took `world_size * update_freq` batches from the cursor."""

    update: int  # counted from 1, as fairseq logs it
    stage: int
    cursor: int
    world_size: int
    update_freq: int

    def cursor_at(self, update: int) -> int:
        return self.cursor + (update - self.update) * self.world_size * self.update_freq


@dataclass
class EpochRecord:
    epoch: int
    seed: int
    grouping: str
    round_number: int
    shards: list[str]
    fingerprints: list[int]
    before: list[int]  # each corpus's draws since training began
    after: list[int]
    stages: list[Stage]
    marks: list[Mark] = field(default_factory=list)


def to_plain(ledger: Ledger, history: list[EpochRecord]) -> dict[str, Any]:
    # Not `asdict` throughout: it would copy, entry by entry, lists that never change.
    return {
        "format": FORMAT,
        "ledger": dict(vars(ledger)),
        "history": [
            {
                **vars(record),
                "stages": [asdict(stage) for stage in record.stages],
                "marks": [dict(vars(mark)) for mark in record.marks],
            }
            for record in history
        ],
    }


def from_plain(state: dict[str, Any]) -> tuple[Ledger, list[EpochRecord]]:
    if state["format"] > FORMAT:
        raise InputError(
            f"the checkpoint's data order has format {state['format']}, and this release reads "
            f"up to {FORMAT}; upgrade fairseq-ext, or pass --reset-dataloader"
        )
    history = [
        EpochRecord(
            **{
                **record,
                "stages": [
                    Stage(
                        **{
                            **stage,
                            "budget": _budget(stage["budget"]),
                            "limits": tuple(stage["limits"]),
                        }
                    )
                    for stage in record["stages"]
                ],
                "marks": [Mark(**mark) for mark in record["marks"]],
            }
        )
        for record in state["history"]
    ]
    return Ledger(**state["ledger"]), history


def _budget(plain: dict[str, Any]) -> Budget:
    return Budget(**{**plain, "shapes": tuple(map(tuple, plain.get("shapes", ())))})
