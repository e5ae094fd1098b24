"""The language modelling half of `--task multi_corpus`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary, LMContextWindowDataset
from fairseq.data.iterators import CountingIterator
from fairseq.tasks.language_modeling import LanguageModelingTask

from fairseq_ext.corpora.blocks import Blocking, BlockOpener
from fairseq_ext.corpora.discovery import Folders
from fairseq_ext.corpora.parallel import Pair
from fairseq_ext.corpora.ragged import ragged_from_rows
from fairseq_ext.data.base import Batch, PlannedDataset
from fairseq_ext.data.dictionaries import dictionary_in_folders
from fairseq_ext.data.framing import TokenFormat
from fairseq_ext.data.stored import StoredCorpus, StoredDataset
from fairseq_ext.data.token_blocks import TokenBlockDataset, cut_at_sentences
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.direction import MONOLINGUAL
from fairseq_ext.mix.spec import CorpusSpec
from fairseq_ext.mix.token_settings import Framing
from fairseq_ext.tasks.multi_corpus_config import MultiCorpusConfig
from fairseq_ext.tasks.planned_task import PlannedTask
from fairseq_ext.tasks.sampling_options import choice_faults, count_faults, weighted
from fairseq_ext.tasks.splits import DATASET_IMPLS, SplitOptions, Splits
from fairseq_ext.tasks.text_options import given_steps, implied_dictionary, text_opener
from fairseq_ext.tokenizers import Tokenizers

BREAK_MODES = ("none", "complete", "complete_doc", "eos")


class LanguageModelTask(PlannedTask):
    config_class = MultiCorpusConfig
    model_options = ("tokens_per_sample", "max_target_positions", "add_bos_token")
    targets = ("future",)
    mixes_lengths_by_default = False

    def __init__(self, cfg: MultiCorpusConfig, corpora: list[CorpusSpec]) -> None:
        super().__init__(cfg)
        if cfg.tokens_per_sample < 1:
            raise InputError("--tokens-per-sample, less any --context-window, must be 1 or more")
        raise_all(
            choice_faults(cfg, sample_break_mode=BREAK_MODES, dataset_impl=DATASET_IMPLS)
            + count_faults(cfg, "upsample_primary")
            + [
                f"{corpus.name} has a tag, which is for translation"
                for corpus in corpora
                if corpus.tag
            ],
            "bad options",
        )
        self.corpora = corpora if cfg.path else weighted(corpora, cfg)
        tokenizers = Tokenizers(given_steps(cfg.bpe_options, cfg.tokenizer_options))
        dictionary = _dictionary(
            [folder for each in corpora for folder in each.folders], tokenizers
        )
        self.dictionary = self.output_dictionary = dictionary
        eos = dictionary.eos()
        blocking = Blocking(cfg.sample_break_mode, cfg.tokens_per_sample, cut_at_sentences)
        bos = dictionary.bos() if cfg.add_bos_token else None
        self.splits = Splits(
            TokenBlockDataset,
            TokenFormat(dictionary.pad(), eos, (len(dictionary),) * 2, block_bos=bos),
            partial(BlockOpener, eos, cfg.dataset_impl, blocking),
            partial(text_opener, cfg, tokenizers, [dictionary], [len(dictionary)]),
            lambda corpus: Framing((), (), eos, eos),
            SplitOptions(
                cfg.upsample_primary,
                validation_optional=cfg.disable_validation,
                text_only=cfg.dataset_impl == "raw",
            ),
        )

    @property
    def source_dictionary(self) -> Dictionary:
        return self.dictionary

    target_dictionary = source_dictionary

    def open_split(self, split: str, combine: bool, purpose: str) -> StoredDataset | None:
        return self.splits.open(self.corpora, split, combine, purpose, self.sampling)

    def usual_model_positions(self) -> int:
        return self.cfg.max_target_positions or self.cfg.tokens_per_sample

    def validation_labels(self, dataset: PlannedDataset) -> list[str]:
        return dataset.names

    def build_dataset_for_inference(
        self, src_tokens: list[torch.Tensor], src_lengths: list[int], **kwargs: Any
    ) -> StoredDataset:
        """A prompt follows <s> in place of </s> under --add-bos-token, as in fairseq."""
        eos, bos = self.splits.format.eos, self.splits.format.block_bos
        rows = Pair(ragged_from_rows("the input", [tokens.numpy() for tokens in src_tokens]))
        corpus = StoredCorpus(
            "input", MONOLINGUAL, Framing((), (), eos, eos if bos is None else bos), [[rows]]
        )
        return TokenBlockDataset(
            [corpus], replace(self.splits.format, block_bos=None), self.splits.new_opener(None)
        )

    inference_step = LanguageModelingTask.inference_step

    def eval_lm_dataloader(
        self,
        dataset: StoredDataset,
        max_tokens: int | None = 36000,
        batch_size: int | None = None,
        max_positions: int | None = None,
        context_window: int = 0,
        num_shards: int = 1,
        shard_id: int = 0,
        **loading: Any,
    ) -> CountingIterator:
        if context_window == 0:
            return self.get_batch_iterator(
                dataset,
                max_tokens,
                batch_size,
                max_positions,
                True,
                num_shards=num_shards,
                shard_id=shard_id,
                **loading,
            ).next_epoch_itr(shuffle=False)

        # Each block's context is the text before it, so blocks go in order, a corpus at a time.
        limit = min(filter(None, [max_tokens, max_positions]), default=None)
        corpora = [
            dataset.batch_by_size(
                self.filter_indices_by_size(np.arange(start, stop), dataset, limit, True),
                max_tokens,
                batch_size,
            )
            for start, stop in zip(dataset.offsets, dataset.offsets[1:])
        ]

        def with_context() -> Iterator[Batch]:
            for batches in corpora:
                window = LMContextWindowDataset(
                    dataset, self.cfg.tokens_per_sample, context_window, self.splits.format.pad
                )
                for number, ids in enumerate(batches):
                    batch = window.collater([dataset[row] for row in ids])
                    yield batch if number % num_shards == shard_id else {}

        return CountingIterator(with_context(), total=sum(map(len, corpora)))


def _dictionary(folders: list[str], tokenizers: Tokenizers) -> Dictionary:
    names = {name for folder in folders for name in Folders().names(folder)}
    only_text = "dict.txt" not in names and not any(name.endswith(".idx") for name in names)
    if only_text and (implied := implied_dictionary(tokenizers)) is not None:
        return implied
    return dictionary_in_folders(folders, "dict.txt", "; for translation, give -s and -t")
