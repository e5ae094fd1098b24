"""`--task multi_corpus`: named corpora mixed by weight, for translation or language modelling."""

from typing import Any

from fairseq.tasks import register_task

from fairseq_ext.data.base import PlannedDataset
from fairseq_ext.errors import InputError, flag, raise_all
from fairseq_ext.mix.direction import MONOLINGUAL, Direction
from fairseq_ext.mix.spec import CorpusSpec
from fairseq_ext.tasks.language_model import LanguageModelTask
from fairseq_ext.tasks.multi_corpus_config import (
    LANGUAGE_MODEL_ONLY,
    TRANSLATION_ONLY,
    MultiCorpusConfig,
)
from fairseq_ext.tasks.multi_simple_epoch import MultiSimpleEpochTask
from fairseq_ext.tasks.multi_simple_epoch_config import MultiSimpleEpochConfig
from fairseq_ext.tasks.named_corpora import named_corpora
from fairseq_ext.tasks.padding_flags import add_padding_flags
from fairseq_ext.tasks.planned_config import as_plain_config
from fairseq_ext.tasks.planned_task import PlannedTask


@register_task("multi_corpus", dataclass=MultiCorpusConfig)
class MultiCorpusTask(PlannedTask):
    """Sets up the translation task or the language model's, by whether there is a direction."""

    @classmethod
    def add_args(cls, parser: Any) -> None:
        add_padding_flags(parser)
        super().add_args(parser)

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> PlannedTask:
        cfg = as_plain_config(MultiCorpusConfig, cfg)
        corpora = _listed_corpora(cfg)
        translating = corpora[0].direction != MONOLINGUAL
        raise_all(
            (
                flag(name)
                for name in (LANGUAGE_MODEL_ONLY if translating else TRANSLATION_ONLY)
                if getattr(cfg, name) != getattr(MultiCorpusConfig, name)
            ),
            f"these options are not for {'translation' if translating else 'language modelling'}",
        )
        return (PlainTranslationTask if translating else LanguageModelTask)(cfg, corpora)


class PlainTranslationTask(MultiSimpleEpochTask):
    """One direction and no language tokens, so the stock `translation` task loads the model."""

    has_language_tokens = False

    def __init__(self, cfg: MultiCorpusConfig, corpora: list[CorpusSpec]) -> None:
        self._listed = corpora
        config = as_plain_config(MultiSimpleEpochConfig, cfg)
        config.source_lang, config.target_lang = corpora[0].direction
        config.max_target_positions = cfg.max_target_positions or 1024
        config.langtoks_specs = None
        super().__init__(config)

    def corpus_specs(self) -> list[CorpusSpec]:
        return self._listed

    def validation_labels(self, dataset: PlannedDataset) -> list[str]:
        return dataset.names


def _listed_corpora(cfg: MultiCorpusConfig) -> list[CorpusSpec]:
    if (cfg.source_lang is None) != (cfg.target_lang is None):
        raise InputError("-s and -t go together")
    direction = Direction(cfg.source_lang or "", cfg.target_lang or "")
    corpora = named_corpora(cfg.data, cfg.corpora, direction)
    wanted = corpora[0].direction if direction == MONOLINGUAL else direction
    raise_all(
        (corpus.name for corpus in corpora if corpus.direction != wanted),
        "this task has one direction, or none, and these corpora have another "
        "(--task multi_simple_epoch takes several)",
    )
    return corpora
