"""The options of `--task multi_corpus`."""

from dataclasses import dataclass, fields
from typing import Any, Optional

from fairseq_ext.tasks.planned_config import option
from fairseq_ext.tasks.translation_config import TranslationConfig

TRANSLATION_ONLY = (
    "max_source_positions",
    "truncate_source",
    "left_pad_source",
    "left_pad_target",
    "load_alignments",
    "subword_samples",
    "subword_nbest",
    "finetune_dictionary",
    *(each.name for each in fields(TranslationConfig) if each.name.startswith("eval_")),
)
LANGUAGE_MODEL_ONLY = ("tokens_per_sample", "sample_break_mode", "add_bos_token")


@dataclass
class MultiCorpusConfig(TranslationConfig):
    corpora: Any = option(None, "name=folder,name=folder, relative to data (default: data itself)")
    source_lang: Optional[str] = option(None, "translate from this language", "-s")
    target_lang: Optional[str] = option(
        None, "translate to this one; without both, model text", "-t"
    )
    upsample_primary: int = option(1, "count the part `train` this many times beside `train1`")
    max_target_positions: Optional[int] = option(
        None, "the longest target (default: 1024, or --tokens-per-sample)"
    )

    max_source_positions: int = option(1024, "the longest source")
    truncate_source: bool = option(False, "cut longer sources, instead of filtering their rows")
    left_pad_source: bool = option(True, "pad the source on the left")
    left_pad_target: bool = option(False, "pad the target on the left")
    load_alignments: bool = option(False, "add word alignments from SPLIT.align.SRC-TGT to batches")

    tokens_per_sample: int = option(1024, "the tokens in a language model's block")
    sample_break_mode: str = option("none", "where blocks end: none, complete, complete_doc or eos")
    add_bos_token: bool = option(False, "put <s> before each block")
