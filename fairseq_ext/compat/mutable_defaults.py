"""Python 3.11 refuses an unhashable dataclass as the default of another's field."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from .registry import around_import, replaced

MODULES = (
    "hydra.conf",
    "fairseq.dataclass.configs",
    "fairseq.models.transformer.transformer_config",
    "fairseq.examples.wav2vec.unsupervised.models.wav2vec_u",
    "fairseq.examples.wav2vec.unsupervised.tasks.unpaired_audio_text",
)


@around_import(*MODULES)
def make_dataclasses_hashable(module: Any) -> Iterator[None]:
    decorate = dataclasses.dataclass

    def hashable_dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None:
            return lambda cls: hashable_dataclass(cls, **options)
        cls = decorate(cls, **options)
        # Modules imported meanwhile get this decorator too, and must not notice.
        if cls.__module__ == module.__name__ and cls.__hash__ is None:
            cls.__hash__ = object.__hash__
        return cls

    with replaced(dataclasses, "dataclass", hashable_dataclass):
        yield
