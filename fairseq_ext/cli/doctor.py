"""`fairseq-ext doctor`."""

import importlib
import platform
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from importlib import metadata
from typing import Any, NamedTuple

from fairseq_ext.errors import printable

SUMMARY = "report versions, GPUs and compatibility fixes, and say how to mend what is wrong"
REINSTALL = "pip install --force-reinstall --no-deps"


class Finding(NamedTuple):
    subject: str
    state: str
    mend: str | None = None


def add_command(commands: Any) -> None:
    commands.add_parser("doctor", help=SUMMARY, description=SUMMARY).set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_ext.tables import table

    findings = [
        each for check in (_versions, _devices, _fairseq, _fixes, _cache) for each in check()
    ]
    rows = [[each.subject, "WRONG" if each.mend else "ok", each.state] for each in findings]
    print(table(["what", "", "state"], rows, text_columns=3), end="\n\n")
    mends = list(dict.fromkeys(each.mend for each in findings if each.mend))
    print("\n".join(printable(f"To mend: {mend}") for mend in mends) or "Nothing is wrong.")
    sys.exit(bool(mends))


def _versions() -> Iterator[Finding]:
    from packaging.requirements import Requirement

    yield Finding("Python", platform.python_version())
    yield Finding("fairseq-ext", metadata.version("fairseq-ext"))
    for needed in map(Requirement, metadata.requires("fairseq-ext") or ()):
        extras = [
            each
            for each in ("ctranslate2", "plot", "speech")
            if needed.marker and needed.marker.evaluate({"extra": each})
        ]
        if needed.marker and not extras:
            continue
        mend = f"pip install '{needed.name}{needed.specifier}'"
        if needed.name in ("fairseq", "hydra-core", "omegaconf"):  # a later pip refuses omegaconf
            mend = f"pip install pip==24.0 && _PIP_USE_IMPORTLIB_METADATA=0 {mend}"
        try:
            version = metadata.version(needed.name)
        except metadata.PackageNotFoundError:
            state = f"missing, and only for the extra {extras[0]}" if extras else "missing"
            yield Finding(needed.name, state, None if extras else mend)
        else:
            fits = needed.specifier.contains(version, prereleases=True)
            yield Finding(needed.name, version, None if fits else mend)


def _devices() -> Iterator[Finding]:
    if error := _import_error("torch"):
        yield Finding("import torch", error, "pip install --force-reinstall torch")
        return
    import torch

    for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(number)
        precisions = "fp16 and bf16" if gpu.major >= 8 else "fp16"
        yield Finding(
            f"GPU {number}", f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, {precisions}"
        )
    if not torch.cuda.is_available():
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
        mend = "install a torch for the CUDA that nvidia-smi shows; check CUDA_VISIBLE_DEVICES"
        yield Finding(
            "GPU", f"none; torch is built for {build}", mend if shutil.which("nvidia-smi") else None
        )


def _fairseq() -> Iterator[Finding]:
    hooked = "_fairseq_ext_hook" in sys.modules
    mend = f"{REINSTALL} fairseq-ext from its source, and do not start Python with -S"
    yield Finding("start-up hook", "installed" if hooked else "missing", None if hooked else mend)
    rebuild = f"{REINSTALL} --no-cache-dir fairseq, with a C++ compiler at hand"
    for module in ("fairseq", "fairseq.data.data_utils_fast", "fairseq_ext.tasks"):
        error = _import_error(module)
        yield Finding(f"import {module}", error or "works", error and (rebuild if hooked else mend))


def _fixes() -> Iterator[Finding]:
    """A fix is active if each module that it mends is loaded through it."""
    registry = sys.modules.get("_fairseq_ext_compat.registry")
    targets: dict[str, list[str]] = {}
    for target, fixes in registry.FIXES.items() if registry else ():
        for fix in fixes:
            targets.setdefault(fix.__module__, []).append(target)
    for module, names in sorted(targets.items()):
        present = [sys.modules[name] for name in names if not _import_error(name)]
        missed = [
            each.__name__
            for each in present
            if type(each.__loader__).__module__ != "_fairseq_ext_compat.registry"
        ]
        defect = (sys.modules[module].__doc__ or "").split("\n")[0]
        state = "missed" if missed else "active" if present else "not needed"
        mend = f"a .pth file imports {', '.join(missed)} before the hook runs; remove it"
        yield Finding(
            f"fix {module.rpartition('.')[2]}", f"{state}: {defect}", mend if missed else None
        )


def _cache() -> Iterator[Finding]:
    from fairseq_ext.corpora.cache import cache_folder

    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        yield Finding(
            "cache",
            f"{folder}: {error.strerror}",
            "set XDG_CACHE_HOME to a folder that you can write",
        )
    else:
        yield Finding("cache", f"{folder}, {shutil.disk_usage(folder).free / 2**30:,.0f} GiB free")


def _import_error(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except Exception as error:  # a broken install can raise anything
        return f"{type(error).__name__}: {error}"[:200]
    return None
