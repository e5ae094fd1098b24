"""`--task multi_simple_epoch`: fairseq's multilingual translation task, on the epoch plan."""

import inspect
import logging
from argparse import Namespace
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from fairseq.data import Dictionary
from fairseq.tasks import register_task

from fairseq_ext.corpora.discovery import Folders
from fairseq_ext.corpora.parallel import PairOpener
from fairseq_ext.corpora.piece_models import FAIRSEQ_SPECIALS
from fairseq_ext.data.base import Batch, PlannedDataset
from fairseq_ext.data.dictionaries import check_same_ids, load_dictionary
from fairseq_ext.data.framing import TokenFormat
from fairseq_ext.data.stored import StoredDataset
from fairseq_ext.data.translation import TranslationDataset
from fairseq_ext.decoding.scores import Scores
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.description import Description, TextSteps
from fairseq_ext.mix.direction import Direction
from fairseq_ext.mix.spec import MAIN, CorpusSpec
from fairseq_ext.mix.token_settings import TokenSettings
from fairseq_ext.tasks import fine_tuning, origin, text_options, validation_bleu
from fairseq_ext.tasks import requested_corpora as requested
from fairseq_ext.tasks.decoding_task import DecodingTask
from fairseq_ext.tasks.dictionary_search import DictionarySearch
from fairseq_ext.tasks.multi_simple_epoch_config import MultiSimpleEpochConfig
from fairseq_ext.tasks.padding_flags import add_padding_flags
from fairseq_ext.tasks.sampling_options import weighted
from fairseq_ext.tasks.saved_run import DESCRIPTION, read_saved_run
from fairseq_ext.tasks.splits import SplitOptions, Splits
from fairseq_ext.tasks.token_options import token_settings

logger = logging.getLogger(__name__)


@register_task("multi_simple_epoch", dataclass=MultiSimpleEpochConfig)
class MultiSimpleEpochTask(DecodingTask):
    """Translation in many directions with one model."""

    config_class = MultiSimpleEpochConfig
    has_language_tokens = True
    model_options = (
        "max_source_positions",
        "max_target_positions",
        "left_pad_source",
        "left_pad_target",
    )

    @classmethod
    def add_args(cls, parser: Any) -> None:
        add_padding_flags(parser)
        super().add_args(parser)

    @classmethod
    def load_dictionary(cls, filename: str) -> Dictionary:
        return load_dictionary(filename)

    def __init__(self, cfg: Any, **kwargs: Any) -> None:
        super().__init__(cfg)
        cfg = self.cfg
        requested.check_options(cfg)
        validation_bleu.check_options(cfg)
        self._folders = Folders()
        self._origin = origin.origin_of(cfg)
        self._trained = self._origin.description if self._origin else None
        if self._origin:
            origin.inherit(cfg, self._origin, self.has_language_tokens)
        self.tokenizers = origin.tokenizers_of(cfg, self._origin)

        self._listed_corpora = listed = self.corpus_specs()
        tokens = self._token_settings(listed)
        self.langs, cfg.lang_tok_style = tokens.languages, tokens.style
        self.training = cfg.source_lang is None
        self.corpora = listed if cfg.path else weighted(listed, cfg)
        if not self.training:
            direction = Direction(cfg.source_lang, cfg.target_lang)
            self.corpora = requested.corpora_in_direction(self.corpora, direction)
        main = list(dict.fromkeys(c.direction for c in self.corpora if not c.train_only))
        tokens.check_known([language for direction in main for language in direction])
        self.direction = main[0] if len(main) == 1 else None

        self._search = DictionarySearch(cfg, self.corpora, self._folders, self.load_dictionary)
        self.vocabulary = self._search.vocabulary(tokens, self.tokenizers, self._origin)
        self.splits = self._make_splits()
        self._set_stock_attributes(main)
        self._bleu: validation_bleu.BleuValidation | None = None
        self._scores: dict[str, Scores] = {}
        self._scored: object = None

    def corpus_specs(self) -> list[CorpusSpec]:
        """The corpora of the run. Override this to add one."""
        languages = requested.listed_languages(self.cfg)
        return requested.listed_corpora(self.cfg, languages, self._folders, self._trained)

    def input_corpus(self, direction: Direction) -> CorpusSpec:
        if self._trained and self.cfg.path:
            self._trained.notice_if_untrained(direction)
        alike = requested.corpora_in_direction(self._listed_corpora, direction)
        return min(alike, key=lambda corpus: (corpus.train_only, corpus.tag is not None))

    def _token_settings(self, listed: list[CorpusSpec]) -> TokenSettings:
        cfg, trained = self.cfg, self._trained.tokens if self._trained else None
        old = trained.languages if trained and (cfg.path or self.has_language_tokens) else []
        new = requested.inferred_languages(listed)
        languages = requested.listed_languages(cfg) or list(dict.fromkeys([*old, *new]))
        tags = [corpus.tag for corpus in listed if corpus.tag]
        if cfg.path and self._origin and trained and self._origin.symbols:
            return trained
        tokens = token_settings(cfg, languages, [*tags, *(trained.tags if trained else ())])
        if tokens.replacing and not tokens.uses_languages:
            logger.warning("--lang-tok-replacing-bos-eos has no effect without any language token")
        if cfg.path is None:
            kinds = {MAIN, *(corpus.kind for corpus in listed)}
            unused = [kind for kind in tokens.choices if kind not in kinds]
            raise_all(unused, "--langtoks names data that this run does not have")
        return (
            replace(tokens, mask=True)
            if trained and trained.mask and self.has_language_tokens
            else tokens
        )

    def _make_splits(self) -> Splits:
        cfg, source = self.cfg, self.vocabulary.source
        token_format = TokenFormat(
            source.pad(),
            source.eos(),
            self.vocabulary.stored_sizes,
            # fairseq's prefixes and scores take a reference to begin in its first column.
            (cfg.left_pad_source, cfg.left_pad_target and not cfg.path),
            cfg.max_source_positions if cfg.truncate_source else None,
        )
        opener = partial(PairOpener, source.eos(), cfg.dataset_impl, cfg.load_alignments)
        options = SplitOptions(
            cfg.upsample_primary,
            cfg.enable_reservsed_directions_shared_datasets,
            cfg.load_alignments,
            cfg.disable_validation,
            cfg.dataset_impl == "raw",
            cfg.subword_samples > 1,
        )
        text_opener = partial(
            text_options.text_opener,
            cfg,
            self.tokenizers,
            self.vocabulary.dictionaries,
            self.vocabulary.stored_sizes,
        )
        return Splits(
            TranslationDataset, token_format, opener, text_opener, self.vocabulary.framing, options
        )

    def _set_stock_attributes(self, main: list[Direction]) -> None:
        self.lang_pairs = self.eval_lang_pairs = self.model_lang_pairs = list(map(str, main))
        self.source_langs = [direction.source for direction in main]
        self.target_langs = [direction.target for direction in main]
        self.dicts = {}
        for side, name, named in (
            (0, "src", self.cfg.source_dict),
            (1, "tgt", self.cfg.target_dict),
        ):
            keys = [name] if named else sorted({corpus.direction[side] for corpus in self.corpora})
            self.dicts.update(
                dict.fromkeys(keys, self.target_dictionary if side else self.source_dictionary)
            )

    @property
    def source_dictionary(self) -> Dictionary:
        return self.vocabulary.source

    @property
    def target_dictionary(self) -> Dictionary:
        return self.vocabulary.target

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    @cached_property
    def description(self) -> Description:
        tokens, trained = self.vocabulary.tokens, self._trained.directions if self._trained else {}
        if not self.cfg.path:  # fine-tuning keeps the directions that can still be asked for
            known = set(tokens.languages) if tokens.uses_languages else set()
            trained = {each: marks for each, marks in trained.items() if known.issuperset(each)}
        directions = dict.fromkeys(corpus.direction for corpus in self.corpora if not self.cfg.path)
        inputs = {direction: self.input_corpus(direction) for direction in directions}
        symbols = [list(dictionary.symbols) for dictionary in self.vocabulary.dictionaries]
        steps = text_options.storable_steps(self.tokenizers)
        if self.cfg.dataset_impl == "raw":  # the model's test files will be split already too
            steps = TextSteps()
        elif not (
            self.cfg.path
            or self.cfg.bpe_options
            or text_options.suits(steps, symbols[0][: self.vocabulary.stored_sizes[0]])
        ):
            logger.warning(
                "the old SentencePiece model does not suit this dictionary, and is dropped"
            )
            steps = TextSteps()
        return Description(
            tokens,
            {**trained, **{direction: (each.kind, each.tag) for direction, each in inputs.items()}},
            steps,
            self.max_positions(),
            self.cfg.left_pad_source,
            symbols if tuple(symbols[0][:4]) == FAIRSEQ_SPECIALS else None,
            self.vocabulary.stored_sizes,
        )

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), DESCRIPTION: self.description.to_json()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A task that was set up without --path has not been compared with the checkpoint yet."""
        if DESCRIPTION in state_dict and not self.cfg.path:
            faults = origin.differences(
                self.description, Description.from_json(state_dict[DESCRIPTION])
            )
            raise_all(faults, "the options contradict the checkpoint")
        super().load_state_dict(state_dict)

    def open_split(self, split: str, combine: bool, purpose: str) -> StoredDataset | None:
        if purpose == "decode" and self._origin and self._origin.symbols:
            self._search.check_data(self.vocabulary)
        dataset = self.splits.open(self.corpora, split, combine, purpose, self.sampling)
        if (
            dataset is not None
            and dataset.sides < 2
            and (self.cfg.prefix_size or self.cfg.score_reference)
        ):
            raise InputError(
                f"--prefix-size and --score-reference need references, and {split} has none"
            )
        return dataset

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if self._origin and not from_checkpoint:
            cfg = self.model_arguments(cfg)
            if isinstance(cfg, Namespace):  # learned positions have the inherited sizes
                cfg.max_source_positions, cfg.max_target_positions = self.max_positions()
            fine_tuning.take_architecture(cfg, self._origin)
        model = super().build_model(cfg, from_checkpoint)
        if self.cfg.enable_lang_ids and not _takes_language_ids(model):
            raise InputError(
                f"--enable-lang-ids passes src_lang_id to the model, and {type(model).__name__} "
                "does not take it; leave the option out, or use language tokens"
            )
        if self.cfg.eval_bleu:
            generator = self.build_generator([model], validation_bleu.generation_options(self.cfg))
            self._bleu = validation_bleu.BleuValidation(
                self.cfg, self.vocabulary, self.tokenizers, generator
            )
        return model

    def prepare_for_checkpoint(self, model: Any, from_checkpoint: bool) -> None:
        cfg, resumed = self.cfg, origin.resumed_checkpoint(self.cfg)
        if resumed and not from_checkpoint:
            symbols = (self._origin or read_saved_run(resumed)).symbols
            for dictionary, saved in zip(self.vocabulary.dictionaries, symbols or ()):
                check_same_ids(dictionary, saved, resumed)
        elif self._origin and not from_checkpoint:
            fine_tuning.EmbeddingTransfer(
                self._origin, self.vocabulary, cfg.finetune_dictionary, cfg.related_langs
            ).apply_on_load(model)
        super().prepare_for_checkpoint(model, from_checkpoint)

    def validation_labels(self, dataset: PlannedDataset) -> list[str]:
        return list(map(str, dataset.directions()))

    def prepare_validation(self, dataset: PlannedDataset) -> list[str]:
        if self._bleu is None:
            return super().prepare_validation(dataset)
        self._bleu.prepare(dataset)
        return [*super().prepare_validation(dataset), "bleu", "chrf"]

    def valid_step(
        self, sample: Batch, model: Any, criterion: Any
    ) -> tuple[Any, Any, dict[str, Any]]:
        # All ranks take a first step, and the trainer reads the best metric after the last.
        if self._bleu and self.evaluated is not None and self.evaluated is not self._scored:
            self._scored = self.evaluated
            self._scores = self._bleu.run(self.evaluated, self.evaluated_labels, model)
        return super().valid_step(sample, model, criterion)

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        validation_bleu.log_scores(self._scores)
        self._scores = {}


def _takes_language_ids(model: Any) -> bool:
    """A model that takes any keyword hands it to its encoder."""
    for module in (model, getattr(model, "encoder", model)):
        signature = inspect.getfullargspec(module.forward)
        if "src_lang_id" in signature.args + signature.kwonlyargs:
            return True
        if signature.varkw is None:
            return False
    return True
