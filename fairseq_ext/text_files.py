"""Reads the small text files that configure a run: lists, weights, dictionaries."""

from pathlib import Path

from fairseq_ext.errors import InputError

LARGEST_FILE = 256 * 2**20


def read_text(path: str | Path) -> str:
    """UTF-8 text with LF line ends, whatever byte order mark or line ends it was saved with."""
    try:
        if Path(path).stat().st_size > LARGEST_FILE:
            raise InputError(f"{path}: larger than the limit of {LARGEST_FILE >> 20} MB")
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
