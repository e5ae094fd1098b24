"""Chooses the device that CTranslate2 runs on."""

import ctypes
import logging
import sys
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError

logger = logging.getLogger(__name__)

CUBLAS = "libcublas.so.12"
NO_CUBLAS = f"on a GPU, CTranslate2 needs {CUBLAS}: pip install nvidia-cublas-cu12"


def chosen_device(ctranslate2: Any, wanted: str) -> tuple[str, int]:
    """Its kind and its number."""
    kind, _, digits = wanted.partition(":")
    number = int(digits or 0)
    if kind == "cpu":
        return "cpu", 0
    found = number < ctranslate2.get_cuda_device_count()
    if found and _loads_cublas():
        return "cuda", number
    if kind == "cuda":
        raise InputError(NO_CUBLAS if found else f"there is no device {wanted}")
    if found:
        logger.warning(f"using the CPU; {NO_CUBLAS}")
    return "cpu", 0


def _loads_cublas() -> bool:
    """CTranslate2 looks for it only at the first translation, and not where pip puts it."""
    installed = (Path(folder, "nvidia/cublas/lib", CUBLAS) for folder in sys.path)
    try:
        ctypes.CDLL(str(next(filter(Path.exists, installed), CUBLAS)))
    except OSError:
        return False
    return True
