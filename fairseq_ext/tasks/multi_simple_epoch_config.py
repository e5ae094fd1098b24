"""The options of `--task multi_simple_epoch`."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq_ext.tasks.planned_config import option
from fairseq_ext.tasks.translation_config import TranslationConfig


@dataclass
class MultiSimpleEpochConfig(TranslationConfig):
    lang_pairs: Any = option(None, "the directions, as en-de,en-fr, or a file that lists them")
    langs: Any = option(None, "all languages, in the order of their tokens (default: sorted)")
    lang_dict: Optional[str] = option(None, "a file that lists the languages, in place of --langs")
    source_lang: Optional[str] = option(None, "the language to translate from", "-s")
    target_lang: Optional[str] = option(None, "the language to translate to", "-t")

    fixed_dictionary: Optional[str] = option(None, "one dictionary file for all languages")
    source_dict: Optional[str] = option(None, "the dictionary file of all source languages")
    target_dict: Optional[str] = option(None, "the dictionary file of all target languages")

    encoder_langtok: Optional[str] = option(None, "mark the source with a language: src or tgt")
    decoder_langtok: bool = option(False, "mark the target with its language")
    lang_tok_style: Optional[str] = option(
        None, "multilingual for __de__ (default), or mbart for [de]"
    )
    lang_tok_replacing_bos_eos: bool = option(False, "language tokens replace </s>, as in mBART")
    keep_inference_langtok: bool = option(False, "keep the language token in decoded output")
    langtoks: Any = option(
        None, "tokens for each kind of data, as {'mined': ('src.mined', 'tgt')} (default: main's)"
    )
    langtoks_specs: Any = option(
        "", "the sets of language tokens to add, as main,mined,dae (default: main)"
    )
    enable_lang_ids: bool = option(False, "give the model each row's language numbers")
    finetune_langs: Any = option(
        None, "the languages of the model to fine-tune, if its checkpoint holds none"
    )
    related_langs: Any = option(
        None, "in fine-tuning, start new languages from old ones, as uk=ru,sk=cs"
    )

    extra_data: Any = option(None, "more training data, as {'mined': 'folder'}")
    extra_lang_pairs: Any = option(None, "its directions, as {'mined': 'en-de,en-fr'}")
    upsample_primary: int = option(1, "count the part `train` this many times beside `train1`")
    enable_reservsed_directions_shared_datasets: bool = option(
        False,
        "train both directions of a pair on the files of the one listed first",
        "--enable-reversed-directions-shared-datasets",
    )
    load_alignments: bool = option(False, "add word alignments from SPLIT.align.SRC-TGT to batches")

    max_source_positions: int = option(1024, "the longest source, with its added tokens")
    max_target_positions: int = option(1024, "the longest target, with its added tokens")
    truncate_source: bool = option(False, "cut longer sources, instead of filtering their rows")
    left_pad_source: bool = option(True, "pad the source on the left")
    left_pad_target: bool = option(False, "pad the target on the left")
