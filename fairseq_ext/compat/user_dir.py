"""fairseq looks for `--user-dir` as a folder, and skips or refuses a package already imported."""

import functools
import importlib
from pathlib import Path
from typing import Any

from .registry import after_import

PACKAGE = "fairseq_ext"


@after_import("fairseq.utils")
def import_the_installed_package(utils: Any) -> None:
    import_folder = utils.import_user_module
    installed = Path(__file__).resolve().parent.parent

    @functools.wraps(import_folder)
    def import_user_module(args: Any) -> None:
        folder = getattr(args, "user_dir", None)
        if folder is not None and (
            Path(folder) == Path(PACKAGE) or Path(folder).resolve() == installed
        ):
            importlib.import_module(f"{PACKAGE}.tasks")
        elif folder is not None and str(folder).startswith(f"{PACKAGE}."):
            importlib.import_module(folder)
        else:
            import_folder(args)

    utils.import_user_module = import_user_module
