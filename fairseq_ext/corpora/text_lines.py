"""Reads corpora of text, plain or compressed, in chunks of whole lines. Only LF ends a line."""

import codecs
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.mix.spec import TextFile

CHUNK = 2**18
LONGEST_LINE = 2**20
COMPRESSIONS: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".xz": lzma.open}


class Chunk(NamedTuple):
    """Whole lines, each with its LF."""

    path: str
    data: bytes
    first_line: int  # counted from 1
    position: int  # how much of the file, as it is on disk, has been read

    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise self.fault(error.start, "not UTF-8 text; save it as UTF-8") from None

    def lines(self, column: int | None = None) -> list[str]:
        """Without their ends. With a column, each line must have two, and a blank one has."""
        lines = self.text().replace("\r\n", "\n").split("\n")[:-1]
        if column is None:
            return lines
        rows = [line.split("\t") if line.strip() else ["", ""] for line in lines]
        for number, row in enumerate(rows, start=self.first_line):
            if len(row) != 2:
                raise InputError(
                    f"{self.path}, line {number}: expected 2 columns with a tab between them, "
                    f"found {len(row)}"
                )
        return [row[column] for row in rows]

    def fault(self, offset: int, cause: object) -> InputError:
        line = self.first_line + self.data.count(b"\n", 0, offset)
        return InputError(f"{self.path}, line {line}: {cause}")


def read_chunks(path: str, size: int = CHUNK, longest: int = LONGEST_LINE) -> Iterator[Chunk]:
    """A path of `-` is standard input, whose chunks hold what has arrived."""
    line, piped = 1, path == "-"
    path = "the input" if piped else path
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if piped else stack.enter_context(Path(path).open("rb"))
            position = file.tell if file.seekable() else int
            if unpack := COMPRESSIONS.get(Path(path).suffix):
                file = stack.enter_context(unpack(file))
            read = file.read1 if piped else file.read
            data = read(size).removeprefix(codecs.BOM_UTF8)
            while data:
                last_start = data.rfind(b"\n") + 1
                data += file.readline(longest) if last_start < len(data) else b""
                chunk = Chunk(
                    path, data if data.endswith(b"\n") else data + b"\n", line, position()
                )
                if len(data) - last_start > longest:
                    raise chunk.fault(last_start, _too_long(longest))
                if line == 1 and not last_start and b"\n" not in data and data.count(b"\r") > 1:
                    raise chunk.fault(0, "all its lines end with CR alone; save it with LF or CRLF")
                yield chunk
                line += int(np.count_nonzero(np.frombuffer(chunk.data, np.uint8) == ord("\n")))
                data = read(size)
    except (gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError) as error:
        raise InputError(f"{path}, after line {line - 1}: cannot unpack it ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_lines(file: TextFile) -> Iterable[str]:
    return (line for chunk in read_chunks(file.path) for line in chunk.lines(file.column))


def _too_long(longest: int) -> str:
    return f"longer than the limit of {longest >> 20} MB; only LF or CRLF ends a line"
