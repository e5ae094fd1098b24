"""The options that select and tune the training step."""

from dataclasses import dataclass
from typing import Any

from fairseq_ext.errors import raise_all
from fairseq_ext.sampling.length_groups import MAX_LENGTH_GROUPS

TRAIN_STEPS = ("auto", "packed", "fairseq")


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    """The defaults are those of a task that has no packed step."""

    train_step: str = "fairseq"
    length_groups: int | None = 1  # None selects the default for the step and the budget
    cuda_graphs: bool = False
    compile_step: bool = False

    def list_packed_flags(self) -> list[str]:
        """Return the flags of this run that only the packed step can honour."""
        flags = []
        if self.train_step == "packed":
            flags.append("--train-step packed")
        if self.cuda_graphs:
            flags.append("--cuda-graphs")
        if self.compile_step:
            flags.append("--compile-step")
        return flags


def parse_step_options(cfg: Any) -> StepOptions:
    """Validate the step options of the task config `cfg`, if it has any."""
    if not hasattr(cfg, "train_step"):
        return StepOptions()
    options = StepOptions(
        train_step=cfg.train_step,
        length_groups=cfg.length_groups,
        cuda_graphs=cfg.cuda_graphs,
        compile_step=cfg.compile_step,
    )
    errors = []
    if options.train_step not in TRAIN_STEPS:
        errors.append(
            f"--train-step must be one of {', '.join(TRAIN_STEPS)}, got {options.train_step!r}"
        )
    if options.train_step == "fairseq":
        errors += [
            f"{flag} needs the packed step, but --train-step is fairseq"
            for flag in options.list_packed_flags()
        ]
    if options.length_groups is not None and not 1 <= options.length_groups <= MAX_LENGTH_GROUPS:
        errors.append(
            f"--length-groups must be from 1 to {MAX_LENGTH_GROUPS}, got {options.length_groups}"
        )
    raise_all(errors, "bad options")
    return options
