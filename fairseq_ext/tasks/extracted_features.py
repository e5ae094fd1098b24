"""`--task extracted_features`: speech recognition with CTC, on features extracted beforehand."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.tasks import register_task

from fairseq_ext.corpora.features import FeatureFiles, FeatureSet, map_frames
from fairseq_ext.data.base import Batch
from fairseq_ext.data.dictionaries import dictionary_in_folders
from fairseq_ext.data.features import FeatureDataset
from fairseq_ext.decoding.ctc import CtcGenerator
from fairseq_ext.errors import InputError, flag, raise_all
from fairseq_ext.mix.direction import MONOLINGUAL
from fairseq_ext.mix.ledger import Mixture
from fairseq_ext.mix.shares import Member
from fairseq_ext.tasks.extracted_features_config import ExtractedFeaturesConfig
from fairseq_ext.tasks.named_corpora import named_corpora
from fairseq_ext.tasks.planned_task import PlannedTask
from fairseq_ext.tasks.sampling_options import weighted

logger = logging.getLogger(__name__)

FEATURE_WIDTH = "fairseq_ext_feature_width"
# Options of fairseq-generate that best-path decoding cannot honour, and their defaults.
SEARCH_OPTIONS = {
    "nbest": 1,
    "sampling": False,
    "lm_path": None,
    "prefix_size": 0,
    "score_reference": False,
    "print_alignment": None,
    "constraints": None,
}


@register_task("extracted_features", dataclass=ExtractedFeaturesConfig)
class ExtractedFeaturesTask(PlannedTask):
    """--max-tokens counts frames."""

    config_class = ExtractedFeaturesConfig
    source_dictionary = None

    def __init__(self, cfg: Any, **kwargs: Any) -> None:
        super().__init__(cfg)
        corpora = named_corpora(self.cfg.data, self.cfg.corpora, MONOLINGUAL)
        raise_all(
            (corpus.name for corpus in corpora if corpus.tag or corpus.direction != MONOLINGUAL),
            "feature sets have neither a direction nor a tag, but these do",
        )
        self.corpora = corpora if self.cfg.path else weighted(corpora, self.cfg)
        self.reports_corpus_losses = len(corpora) > 1
        self._folders = [folder for corpus in corpora for folder in corpus.folders]
        self._dictionary = dictionary_in_folders(self._folders, f"dict.{self.cfg.labels}.txt")

    @property
    def target_dictionary(self) -> Dictionary:
        return self._dictionary

    @cached_property
    def feature_width(self) -> int:
        """The features in a frame, for the model."""
        paths = [Path(folder, f"{self.cfg.train_subset}.npy") for folder in self._folders]
        return map_frames(str(next(filter(Path.exists, paths), paths[0]))).shape[1]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), FEATURE_WIDTH: self.feature_width}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.feature_width = state_dict.get(FEATURE_WIDTH) or self.feature_width

    def open_split(self, split: str, combine: bool, purpose: str) -> FeatureDataset | None:
        cfg = self.cfg
        prefixes = {
            corpus.name: [
                f"{folder}/{split}"
                for folder in corpus.folders
                if Path(folder, f"{split}.npy").exists()
            ]
            for corpus in self.corpora
        }
        missing = [
            f"{c.name}: {split}.npy in {', '.join(c.folders)}"
            for c in self.corpora
            if not prefixes[c.name]
        ]
        if purpose == "train" or len(missing) == len(prefixes):
            if purpose == "validate" and cfg.disable_validation:
                return None
            raise_all(missing, "these feature sets are missing")
        elif missing:
            logger.warning(f"skipping what is missing: {'; '.join(missing)}")

        # An error rate must count every utterance, and only decoding can do without labels.
        shortest, longest = (cfg.min_length, cfg.max_length) if purpose == "train" else (0, None)
        every = [prefix for each in prefixes.values() for prefix in each]
        labelled = purpose != "decode" or any(
            Path(f"{prefix}.{cfg.labels}").exists() for prefix in every
        )
        files = {
            name: [
                FeatureFiles(
                    prefix,
                    shortest,
                    longest,
                    cfg.labels if labelled else None,
                    cfg.aux_target_postfix,
                )
                for prefix in each
            ]
            for name, each in prefixes.items()
            if each
        }
        dataset = FeatureDataset(
            files, self._dictionary, torch.float16 if cfg.half_features else torch.float32
        )
        if dataset.width != self.feature_width:
            raise InputError(
                f"{every[0]}.npy has {dataset.width} features a frame, "
                f"and the model takes {self.feature_width}"
            )
        if purpose == "train":
            dataset.mixture = self._mixture(dataset)
        return dataset

    def _mixture(self, dataset: FeatureDataset) -> Mixture:
        for features in dataset.sets:
            _check_alignable(features)
        for corpus, sets in zip(self.corpora, dataset.corpus_sets):
            if corpus.weight and any(corpus.weight.values) and not any(sets):
                raise InputError(
                    f"{corpus.name} has a weight, but {sets[0].prefix}.lengths has no utterance "
                    "within --min-length and --max-length"
                )
        members = [
            Member(corpus.name, corpus.name, (sum(map(len, sets)),), weight=corpus.weight)
            for corpus, sets in zip(self.corpora, dataset.corpus_sets)
        ]
        self.sampling.check(members)
        return Mixture(members, self.sampling)

    def valid_step(self, sample: Batch, model: Any, criterion: Any) -> tuple[Any, Any, Batch]:
        if sample["target"] is None:
            raise InputError(f"validation needs labels, in a file that ends in .{self.cfg.labels}")
        return super().valid_step(sample, model, criterion)

    def build_generator(self, models: Any, args: Any, *unused: Any, **ignored: Any) -> CtcGenerator:
        raise_all(
            (
                flag(name)
                for name, usual in SEARCH_OPTIONS.items()
                if getattr(args, name, usual) != usual
            ),
            "this task decodes CTC's best path, and does not support",
        )
        logger.info("decoding CTC's best path, which needs no beam")
        return CtcGenerator(self._dictionary.bos(), self._dictionary.eos())

    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> FeatureDataset:
        raise InputError("this task reads features, not typed text; use fairseq-generate")


def _check_alignable(features: FeatureSet) -> None:
    """CTC needs a frame for each label, and one more between two equal labels."""
    labels = features.labels
    if labels is None or (2 * labels.lengths <= features.lengths).all():
        return
    repeats = np.cumsum(np.append(False, labels.values[1:] == labels.values[:-1]), dtype=np.int32)
    rows = np.flatnonzero(labels.lengths)
    starts, lengths = labels.starts[rows], labels.lengths[rows]
    over = rows[lengths + repeats[starts + lengths - 1] - repeats[starts] > features.lengths[rows]]
    if len(over):
        raise InputError(
            f"{labels.name}, line {features.lines[over[0]] + 1}: more labels than frames, which "
            f"CTC cannot align; a repeated label needs two ({len(over):,} such lines)"
        )
