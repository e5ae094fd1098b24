"""`fairseq-train` always builds its own Trainer, so a task cannot extend the update."""

from typing import Any

from .registry import after_import


@after_import("fairseq.trainer")
def patch_trainer_class(trainer_module: Any) -> None:
    """Make `Trainer(cfg, task, ...)` build the task's `trainer_class`, if it has one."""
    base_class = trainer_module.Trainer

    def create_trainer(
        cls: type, cfg: Any = None, task: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if cls is base_class:
            cls = getattr(task, "trainer_class", cls)
        return object.__new__(cls)

    base_class.__new__ = staticmethod(create_trainer)
