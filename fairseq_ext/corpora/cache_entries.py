"""Cache entries that have several files, such as a tokenized text or a converted model.

An entry is a folder. All its files are named after the version of what it was made from, and its
summary is written last. So nothing half-written or out of date is ever opened.
"""

import json
import os
import shutil
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from fairseq_ext.corpora.cache import cache_folder, digest_of, note_use
from fairseq_ext.corpora.mapping import version_of
from fairseq_ext.errors import InputError

Entry = TypeVar("Entry")

# Catches a rewrite within one tick of a coarse file clock.
SAMPLED_BYTES = 2**14


def cached_entry(
    kind: str,
    subject: Sequence[object],
    version: object,
    write: Callable[[Path], Any],
    read: Callable[[Path, Any], Entry],
) -> Entry:
    """`write` makes files whose names begin with its argument, and returns JSON data for `read`.

    The subject's first item is the file that the entry is made from. Others wait while one writes.
    """
    folder = cache_folder() / kind / digest_of(subject)
    stem = folder / digest_of(version)

    def opened() -> Entry:
        note_use(folder)
        return read(stem, json.loads(stem.with_suffix(".json").read_bytes())["summary"])

    with suppress(OSError, ValueError, LookupError, TypeError):
        return opened()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            with suppress(OSError, ValueError, LookupError, TypeError):
                return opened()
            remove_entry(folder)
            folder.mkdir(exist_ok=True)
            try:
                _seal(stem, {"source": subject[0], "summary": write(stem)})
            except BaseException:
                remove_entry(folder)
                raise
            return opened()
    except (OSError, NotImplementedError) as error:
        raise InputError(
            f"cannot write what is made from {subject[0]} to the cache {folder.parent} "
            f"({getattr(error, 'strerror', error)}); set XDG_CACHE_HOME to a folder with room"
        ) from None


def file_version(path: str) -> list[object]:
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"{path}: not a regular file")
        with Path(path).open("rb") as file:
            return [version_of(os.fstat(file.fileno())), zlib.crc32(file.read(SAMPLED_BYTES))]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def remove_entry(folder: Path) -> None:
    """Hold its lock. The summary goes first. A job that has the other files mapped keeps them."""
    for summary in folder.glob("*.json"):
        summary.unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _seal(stem: Path, summary: dict[str, Any]) -> None:
    for path in filter(Path.is_file, stem.parent.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
    stem.with_suffix(".draft").write_text(json.dumps(summary))
    stem.with_suffix(".draft").replace(stem.with_suffix(".json"))
