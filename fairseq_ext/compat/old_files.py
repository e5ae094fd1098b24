"""torch 2.16 cannot safely load the file format of torch 1.5, and its error gives no command."""

import functools
import pickle
from pathlib import Path
from typing import Any

from .registry import after_import

ADVICE = (
    "it has the file format of torch 1.5, which this torch cannot load safely. "
    "If you trust it to run code, convert it: python -c 'import sys, torch; "
    'torch.save(torch.load(sys.argv[1], "cpu", weights_only=False), sys.argv[2])\' OLD.pt NEW.pt'
)


def refused_as_old(path: str, error: Exception) -> bool:
    """torch gives the same error for any file that is not a zip archive."""
    from torch.serialization import MAGIC_NUMBER

    if "not in the zipfile format" not in str(error):
        return False
    with Path(path).open("rb") as file:
        return MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


@after_import("fairseq.checkpoint_utils")
def say_how_to_convert(checkpoint_utils: Any) -> None:
    load = checkpoint_utils.load_checkpoint_to_cpu

    @functools.wraps(load)
    def load_checkpoint_to_cpu(path: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return load(path, *args, **kwargs)
        except pickle.UnpicklingError as error:
            if refused_as_old(checkpoint_utils.PathManager.get_local_path(path), error):
                raise pickle.UnpicklingError(f"{path}: {ADVICE}") from None
            raise

    checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint_to_cpu
