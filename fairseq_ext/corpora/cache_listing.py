"""Lists the cache's entries, and removes them without harm to a running job."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_ext.corpora.cache import cache_folder, subject_of
from fairseq_ext.corpora.cache_entries import remove_entry

# Those that others are made from come first.
KINDS = ("text", "models", "lines", "blocks", "lengths")
# The folder may be a link to one that holds other things too.
OUR_NAMES = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{32}\.draft)?")


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    source: str | None  # None if it is not whole
    size: int
    last_used: float

    @property
    def orphaned(self) -> bool:
        """Nothing can ever use it again."""
        return self.source is None or not any(
            Path(self.source + end).exists() for end in ("", ".idx")
        )

    def remove(self) -> bool:
        """Unless it is being written. A job that has it open keeps it; later ones rebuild it."""
        lock = self.path.with_name(self.path.name.partition(".")[0] + ".lock")
        try:
            with FileLock(lock, timeout=0):
                if self.source is None and _source(self.path):
                    return False  # it was finished since it was listed
                if self.path.is_dir():
                    remove_entry(self.path)
                else:
                    self.path.unlink(missing_ok=True)
        except Timeout:
            return False
        return True


def entries() -> Iterator[Entry]:
    for kind in KINDS:
        for path in sorted(cache_folder().glob(f"{kind}/*")):
            if OUR_NAMES.fullmatch(path.name):
                with suppress(FileNotFoundError):  # a job has replaced it meanwhile
                    files = filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]
                    size = sum(file.stat().st_size for file in files)
                    yield Entry(kind, path, _source(path), size, path.stat().st_mtime)


def _source(path: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError, StopIteration):
        if path.is_dir():
            return json.loads(next(path.glob("*.json")).read_bytes())["source"]
        if not path.suffix:
            return subject_of(path)["files"][0]
    return None
