"""The options that both translation tasks have: the step, BLEU in validation, and fine-tuning."""

from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq_ext.tasks.planned_config import from_fairseq, option
from fairseq_ext.tasks.text_config import TextConfig


@dataclass
class TranslationConfig(TextConfig):
    train_step: str = option(
        "auto", "packed, fairseq, or auto for the packed step wherever it covers the run"
    )
    length_groups: Optional[int] = option(
        None,
        "groups of rows with different lengths in a batch (default: 8 in an update of the packed "
        "step, else 1)",
    )
    cuda_graphs: bool = option(False, "replay the packed step as a CUDA graph")
    compile_step: bool = option(False, "compile the packed step's elementwise functions")

    eval_bleu: bool = option(False, "validate with BLEU and chrF++ too, for each direction")
    eval_bleu_args: Any = option(None, 'generation options, as {"beam": 4, "lenpen": 0.6}')
    eval_bleu_detok: Optional[str] = option(
        None, "detokenize with this, such as moses (default: the run's --tokenizer)"
    )
    eval_bleu_detok_args: Any = option(None, "its options, as a JSON mapping")
    eval_bleu_remove_bpe: Optional[str] = field(
        default=None,
        metadata={
            "help": "join subwords as --post-process does (default: by --bpe or the dictionary)",
            "argparse_const": "@@ ",
        },
    )
    eval_tokenized_bleu: bool = option(False, "do not let sacreBLEU tokenize the text")
    eval_bleu_print_samples: bool = option(False, "log a translation of each direction")
    eval_bleu_max_sentences: Optional[int] = option(
        None, "decode only the first so many sentences of each direction"
    )

    finetune_dictionary: Optional[str] = option(
        None, "the dictionary file of the model to fine-tune, if its checkpoint holds none"
    )

    finetune_from_model: Optional[str] = from_fairseq("checkpoint.finetune_from_model", None)
    restore_file: str = from_fairseq("checkpoint.restore_file", "checkpoint_last.pt")
    save_dir: Optional[str] = from_fairseq("checkpoint.save_dir", None)
    checkpoint_suffix: str = from_fairseq("checkpoint.checkpoint_suffix", "")
    checkpoint_shard_count: int = from_fairseq("checkpoint.checkpoint_shard_count", 1)
    post_process: Optional[str] = from_fairseq("common_eval.post_process", None)
    prefix_size: int = from_fairseq("generation.prefix_size", 0)
    score_reference: bool = from_fairseq("generation.score_reference", False)
