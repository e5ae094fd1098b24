"""`--eval-bleu`: translates a validation set on all ranks, and scores each direction."""

import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from fairseq import metrics, utils
from fairseq.dataclass.configs import GenerationConfig
from fairseq.distributed.utils import get_data_parallel_group

from fairseq_ext.data.base import one_batch
from fairseq_ext.data.iterator import PlanIterator
from fairseq_ext.data.stored import StoredDataset
from fairseq_ext.decoding import steering
from fairseq_ext.decoding.detokenizing import Detokenizer
from fairseq_ext.decoding.scores import Scorer, Scores
from fairseq_ext.errors import InputError, flag, printable, raise_all
from fairseq_ext.mix.values import parse_mapping
from fairseq_ext.sampling.arrays import Array
from fairseq_ext.tasks.sampling_options import count_faults
from fairseq_ext.tasks.text_options import for_files
from fairseq_ext.tasks.translation_config import TranslationConfig
from fairseq_ext.tasks.vocabulary import Vocabulary
from fairseq_ext.tokenizers import Tokenizers

logger = logging.getLogger(__name__)

OPTIONS = [each.name for each in fields(TranslationConfig) if each.name.startswith("eval_")]
NOT_FOR_VALIDATION = (
    "_name",
    "score_reference",
    "prefix_size",
    "constraints",
    "lm_path",
    "lm_weight",
)


def check_options(cfg: TranslationConfig) -> None:
    given = [name for name in OPTIONS if getattr(cfg, name) != getattr(TranslationConfig, name)]
    raise_all(map(flag, () if cfg.eval_bleu else given), "these options need --eval-bleu")
    raise_all(count_faults(cfg, "eval_bleu_max_sentences"), "bad options")


def generation_options(cfg: TranslationConfig) -> Namespace:
    given = parse_mapping(cfg.eval_bleu_args or {}, "--eval-bleu-args")
    known = {each.name for each in fields(GenerationConfig)}.difference(NOT_FOR_VALIDATION)
    raise_all(
        (str(key) for key in given if key not in known), "--eval-bleu-args has no such options"
    )
    return Namespace(**given)


class BleuValidation:
    """Decodes in batches of its own, so that a few sentences of each direction make few batches."""

    def __init__(
        self, cfg: TranslationConfig, vocabulary: Vocabulary, tokenizers: Tokenizers, generator: Any
    ) -> None:
        self._cfg, self._generator = cfg, generator
        self._read_with = for_files(cfg, tokenizers).steps
        if cfg.eval_bleu_detok not in (None, "space"):
            options = parse_mapping(cfg.eval_bleu_detok_args or {}, "--eval-bleu-detok-args")
            tokenizers = Tokenizers(
                replace(tokenizers.steps, tokenizer={**options, "_name": cfg.eval_bleu_detok})
            )
        elif cfg.eval_bleu_detok_args not in (None, "{}", {}):
            raise InputError("--eval-bleu-detok-args needs --eval-bleu-detok")
        tokenizers.tokenizer("")
        self._detokenizer = Detokenizer(
            vocabulary.target.symbols, vocabulary.added_ids(1), tokenizers, cfg.eval_bleu_remove_bpe
        )
        self._scorers: dict[str, Scorer] = {}
        self._signatures: set[str] = set()

    def prepare(self, dataset: Any) -> None:
        """Fail now if the set cannot be scored."""
        if not isinstance(dataset, StoredDataset):
            raise InputError(f"--eval-bleu cannot translate a {type(dataset).__name__}")
        for _, language in dataset.directions():
            if language not in self._scorers:
                self._scorers[language] = Scorer(language, self._cfg.eval_tokenized_bleu)

    def run(self, iterator: PlanIterator, labels: Sequence[str], model: Any) -> dict[str, Scores]:
        """All ranks must call this together, and all get the same scores."""
        dataset: Any = iterator.dataset
        self.prepare(dataset)
        ranks, rank = iterator.serving.world_size, iterator.serving.rank
        chosen = self._chosen_rows(dataset, labels, iterator.settings.limits)
        mine: dict[int, str] = {}
        for corpus, ids in list(self._batches(iterator, chosen))[rank::ranks]:
            mine.update(self._translate(dataset, corpus, ids, model))
        translations = _merged(mine, ranks)

        scores = {}
        for label in list(dict.fromkeys(labels))[rank::ranks]:
            corpora = [corpus for corpus, each in enumerate(labels) if each == label]
            texts = [translations[row] for corpus in corpora for row in chosen[corpus].tolist()]
            wanted = [
                text
                for corpus in corpora
                for text in self._references(dataset, corpus, chosen[corpus])
            ]
            if texts:
                scorer = self._scorers[dataset.corpora[corpora[0]].direction.target]
                scores[label] = scorer.score(texts, wanted), texts[0], wanted[0]
        results = _merged(scores, ranks)
        for label in filter(results.__contains__, dict.fromkeys(labels)):
            self._report(label, *results[label])
        return {label: results[label][0] for label in labels if label in results}

    def _chosen_rows(
        self, dataset: StoredDataset, labels: Sequence[str], limits: Any
    ) -> list[Array]:
        room = dict.fromkeys(labels, self._cfg.eval_bleu_max_sentences or len(dataset))
        chosen = []
        for label, start, stop in zip(labels, dataset.offsets, dataset.offsets[1:]):
            ids = np.arange(start, stop)
            chosen.append(ids[~dataset.too_long(ids, limits)][: room[label]])
            room[label] -= len(chosen[-1])
        return chosen

    def _batches(self, iterator: PlanIterator, chosen: list[Array]) -> Iterator[tuple[int, Array]]:
        dataset, budget = iterator.dataset, iterator.settings.budget
        for corpus, ids in enumerate(chosen):
            ordered = ids[np.argsort(dataset.num_tokens_vec(ids), kind="stable")]
            for batch in dataset.batch_by_size(ordered, budget.max_tokens, budget.max_rows):
                yield corpus, batch

    def _translate(
        self, dataset: StoredDataset, corpus: int, ids: Array, model: Any
    ) -> dict[int, str]:
        batch, device = dataset.read(one_batch(ids.tolist()))[0], next(model.parameters()).device
        sample = utils.apply_to_sample(lambda tensor: tensor.to(device), batch)
        stored = dataset.corpora[corpus]
        results = steering.generate(self._generator, [model], sample, stored.framing)
        return {
            row: self._detokenizer.text(best["tokens"].tolist(), stored.direction.target)
            for row, (best, *_) in zip(batch["id"].tolist(), results)
        }

    def _references(self, dataset: StoredDataset, corpus: int, ids: Array) -> list[str]:
        rows, language = (
            (ids - dataset.offsets[corpus]).tolist(),
            dataset.corpora[corpus].direction.target,
        )
        lines: list[str] = []
        for part in dataset.parts_of(corpus):
            most = max(rows, default=-1) + 1 - len(lines)
            lines += self._detokenizer.references(part, language, self._read_with, max(most, 0))
        return [lines[row] for row in rows]

    def _report(self, label: str, scores: Scores, translation: str, reference: str) -> None:
        if self._cfg.eval_bleu_print_samples:
            logger.info(f"{label} example hypothesis: {printable(translation)}")
            logger.info(f"{label} example reference: {printable(reference)}")
        for name, signature in (("BLEU", scores.bleu_signature), ("chrF++", scores.chrf_signature)):
            if signature not in self._signatures:
                self._signatures.add(signature)
                logger.info(f"{name} signature, first used for {label}: {signature}")


def log_scores(scores: dict[str, Scores]) -> None:
    for name, priority in (("bleu", 25), ("chrf", 26)):
        values = {label: getattr(each, name) for label, each in scores.items()}
        if values:
            metrics.log_scalar(name, fmean(values.values()), priority=priority, round=2)
        for label, value in values.items():
            metrics.log_scalar(f"{name}_{label}", value, priority=priority + 10, round=2)


def _merged(mine: dict[Any, Any], ranks: int) -> dict[Any, Any]:
    if ranks == 1:
        return mine
    every: list[Any] = [None] * ranks
    torch.distributed.all_gather_object(every, mine, get_data_parallel_group())
    return {key: value for each in every for key, value in each.items()}
