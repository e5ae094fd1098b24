"""Arrays derived from users' files, built once and then mapped by every rank.

An entry is its arrays, then a JSON footer, then the footer's length. It is written under a lock
and renamed into place, and is used only if the footer is whole and names the current version.
"""

import hashlib
import json
import logging
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fairseq_ext.corpora.mapping import map_file
from fairseq_ext.sampling.arrays import Array

logger = logging.getLogger(__name__)

ALIGNMENT = 8


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairseq-ext"


def digest_of(data: object) -> str:
    return hashlib.blake2b(json.dumps(data).encode(), digest_size=16).hexdigest()


def cached_arrays(
    kind: str, subject: object, version: object, build: Callable[[], Sequence[Array]]
) -> Sequence[Array]:
    """What `build` gives. A new version of a subject replaces the old one. Both are JSON data."""
    path = cache_folder() / kind / digest_of(subject)
    identity = json.loads(json.dumps([subject, version]))
    arrays = _read(path, identity)
    if arrays is not None:
        return arrays
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_suffix(".lock")).acquire(poll_interval=0.01)
    except (OSError, NotImplementedError) as error:
        _warn_once(path.parent, getattr(error, "strerror", error))
        return build()
    with lock:
        arrays = _read(path, identity)
        if arrays is None:
            arrays = build()
            _write(path, identity, arrays)
    # Mapped pages are shared between ranks, and the private copy is freed.
    return _read(path, identity) or arrays


def note_use(path: Path) -> None:
    """For pruning by age."""
    with suppress(OSError):
        os.utime(path)


def subject_of(path: Path) -> Any:
    return _footer(map_file(path)[0])["identity"][0]


def _footer(content: Array) -> dict[str, Any]:
    """Empty unless the entry is whole."""
    start = len(content) - 8 - int.from_bytes(content[-8:].tobytes(), "little")
    footer = json.loads(content[start:-8].tobytes()) if start >= 0 else {}
    return footer if footer["bytes"] == start else {}


def _read(path: Path, identity: object) -> Sequence[Array] | None:
    try:
        content, _ = map_file(path)
        footer = _footer(content)
        if footer["identity"] != identity:
            return None
        note_use(path)
        return [content[start:stop].view(dtype) for dtype, start, stop in footer["arrays"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _write(path: Path, identity: object, arrays: Sequence[Array]) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}.draft")
    try:
        for abandoned in path.parent.glob(f"{path.name}.*.draft"):
            abandoned.unlink(missing_ok=True)
        with draft.open("wb") as file:
            extents = []
            for array in arrays:
                extents.append((array.dtype.str, file.tell(), file.tell() + array.nbytes))
                file.write(np.ascontiguousarray(array).data)
                file.write(bytes(-array.nbytes % ALIGNMENT))
            footer = json.dumps({"identity": identity, "bytes": file.tell(), "arrays": extents})
            file.write(footer.encode() + len(footer).to_bytes(8, "little"))
        draft.replace(path)
    except OSError as error:
        _warn_once(path.parent, error.strerror)
        with suppress(OSError):
            draft.unlink()


@lru_cache
def _warn_once(folder: Path, cause: object) -> None:
    logger.warning(
        f"cannot write to the cache {folder} ({cause}), so each rank keeps its own copy in "
        "memory; set XDG_CACHE_HOME to a folder with room"
    )
