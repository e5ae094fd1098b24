"""Fixes that make official fairseq 0.12.2 and Hydra 1.0 work on today's Python and torch.

Each module mends one defect, when the module that has it is imported. Imports in here are
relative, because the start-up hook loads this package under another name.
"""

from . import (  # noqa: F401
    antlr_typing,
    autocast,
    bf16,
    clean_exit,
    config_copies,
    cpu_launch,
    data_files,
    dead_parameters,
    forked_workers,
    hydra_errors,
    hydra_plugins,
    jit_script,
    missing_type,
    mutable_defaults,
    nan_detector,
    object_collectives,
    old_files,
    old_numpy,
    optional_fields,
    repeated_ngrams,
    safe_loading,
    task_trainer,
    user_dir,
)
from .registry import install

__all__ = ["install"]
