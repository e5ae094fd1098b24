"""Finds and reads the recordings of a folder or a wav2vec manifest."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import soundfile
import soxr

from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.sampling.arrays import Array
from fairseq_ext.text_files import read_text

SUFFIXES = {
    ".wav",
    ".flac",
    ".ogg",
    ".opus",
    ".mp3",
    ".aiff",
    ".aif",
    ".au",
    ".sph",
    ".m4a",
    ".aac",
    ".wma",
}
LONGEST_SECONDS = 3600


@dataclass(frozen=True)
class Recording:
    path: Path
    name: str  # relative to the root
    samples: int


def list_recordings(source: Path) -> tuple[Path, list[Recording]]:
    """The root and its recordings. Every header is read, so most bad files are named at once."""
    if source.is_dir():
        root = source
        paths = (path for path in _files_under(source, set()) if path.suffix.lower() in SUFFIXES)
        # Names such as ._a.wav are macOS's notes about a file.
        names = [
            ("", str(p.relative_to(root))) for p in sorted(paths) if not p.name.startswith("._")
        ]
    else:
        first, *lines = read_text(source).rstrip().split("\n")
        root = Path(first.strip())
        if not root.is_dir():
            raise InputError(
                f"{source}, line 1: expected the recordings' folder, got {first[:200]!r}"
            )
        names = [
            (f"{source}, line {n}: ", line.split("\t")[0].strip())
            for n, line in enumerate(lines, 2)
        ]
    if not names:
        raise InputError(f"{source} has no recordings")
    recordings, faults = [], []
    for where, name in names:
        try:
            if not name:
                raise InputError("the line is empty")
            if not (root / name).is_file():
                raise InputError(f"there is no file {root / name}")
            if "\t" in name or "\n" in name:
                raise InputError(f"{name!r} has a tab or a line end, which a manifest cannot hold")
            header = soundfile.info(root / name)
            if not 0 < header.duration <= LONGEST_SECONDS:
                raise InputError(
                    f"{root / name} is empty, or longer than {LONGEST_SECONDS} seconds"
                )
            recordings.append(Recording(root / name, name, header.frames))
        except (InputError, soundfile.SoundFileError) as error:
            faults.append(f"{where}{error}")
    raise_all(faults, "cannot read these recordings")
    return root, recordings


def _files_under(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Follows links to folders, but not back up."""
    if folder.resolve() not in above:
        for path in folder.iterdir():
            yield from _files_under(path, above | {folder.resolve()}) if path.is_dir() else [path]


def read_mono(path: Path, rate: int) -> Array:
    """Samples between -1 and 1, with the channels averaged."""
    try:
        samples, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    mono = samples.mean(axis=1)
    return mono if own_rate == rate else soxr.resample(mono, own_rate, rate)
