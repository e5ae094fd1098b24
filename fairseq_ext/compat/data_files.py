"""The trainer lists `data` as folders to look for unused validation sets, but it may be a file."""

import os
from pathlib import Path
from typing import Any

from .registry import after_import


@after_import("fairseq.data.data_utils")
def look_only_in_folders(data_utils: Any) -> None:
    find = data_utils._find_extra_valid_paths

    def find_in_folders(data: str) -> set[str]:
        folders = [path for path in data.split(os.pathsep) if path and Path(path).is_dir()]
        return find(os.pathsep.join(folders)) if folders else set()

    data_utils._find_extra_valid_paths = lambda data: (
        find(data) if "://" in data else find_in_folders(data)
    )
