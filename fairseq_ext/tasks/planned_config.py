"""The options that all our tasks have."""

from dataclasses import dataclass, field, fields
from typing import Any, Optional, TypeVar

from fairseq.dataclass import FairseqDataclass
from omegaconf import II, MISSING, OmegaConf


def option(default: Any, help: str, alias: Optional[str] = None) -> Any:
    return field(default=default, metadata={"help": help, "argparse_alias": alias})


def from_fairseq(key: str, otherwise: Any) -> Any:
    """One of fairseq's own options, which a command such as fairseq-generate may not have."""
    return field(default=II(key), metadata={"otherwise": otherwise})


@dataclass
class PlannedConfig(FairseqDataclass):
    data: str = option(
        MISSING, "a data folder, shards as dir1:dir2, a text file that lists them, or a mix file"
    )
    sampling_method: str = option(
        "concat", "each corpus's share: concat, uniform, temperature, unimax or RoundRobin"
    )
    sampling_temperature: Any = option(
        None, "for temperature sampling: a number (default 1.5), or a schedule like {1: 5, 10: 1}"
    )
    sampling_weights: Any = option(
        None, "each corpus's share, as {'en-de': 3, 'en-fr': 1}; a weight may be a schedule"
    )
    sampling_weights_from_file: Optional[str] = option(None, "a JSON file with those weights")
    sampling_schedule: str = option("step", "how schedules move between epochs: step or linear")
    unimax_max_repeats: Optional[float] = option(
        None, "for unimax: the most passes over a corpus in one round of the data (default 4)"
    )
    virtual_data_size: Optional[int] = option(None, "the rows in one round of the data")
    virtual_epoch_size: Optional[int] = option(None, "cut each round into epochs of this many rows")
    one_direction_per_batch: bool = option(False, "never mix directions in a training batch")
    one_direction_per_step: bool = option(False, "also give all ranks the same direction at once")
    num_batch_buckets: int = option(
        0, "pad every training batch to one of at most this many shapes"
    )

    seed: Optional[int] = from_fairseq("common.seed", 1)
    path: Optional[str] = from_fairseq("common_eval.path", None)
    train_subset: str = from_fairseq("dataset.train_subset", "train")
    valid_subset: str = from_fairseq("dataset.valid_subset", "valid")
    dataset_impl: Any = from_fairseq("dataset.dataset_impl", None)
    required_seq_len_multiple: int = from_fairseq("dataset.required_seq_len_multiple", 1)
    max_tokens_valid: Optional[int] = from_fairseq("dataset.max_tokens_valid", None)
    skip_invalid_size_inputs_valid_test: bool = from_fairseq(
        "dataset.skip_invalid_size_inputs_valid_test", False
    )
    disable_validation: bool = from_fairseq("dataset.disable_validation", False)
    num_shards: int = from_fairseq("dataset.num_shards", 1)
    shard_id: int = from_fairseq("dataset.shard_id", 0)
    update_freq: list[int] = from_fairseq("optimization.update_freq", [1])
    sentence_avg: bool = from_fairseq("optimization.sentence_avg", False)
    best_checkpoint_metric: str = from_fairseq("checkpoint.best_checkpoint_metric", "loss")
    maximize_best_checkpoint_metric: bool = from_fairseq(
        "checkpoint.maximize_best_checkpoint_metric", False
    )
    fix_batches_to_gpus: bool = from_fairseq("distributed_training.fix_batches_to_gpus", False)


Config = TypeVar("Config", bound=PlannedConfig)


def as_plain_config(kind: type[Config], given: Any) -> Config:
    """Plain values, whether fairseq hands over a Hydra node, a dataclass or a namespace."""
    values: dict[str, Any] = {}
    for entry in fields(kind):
        value = getattr(given, entry.name, entry.default)
        if OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True)
        if "otherwise" in entry.metadata and value in (entry.default, None):
            value = entry.metadata["otherwise"]
        values[entry.name] = value
    config = kind(**values)
    config.dataset_impl = config.dataset_impl and str(config.dataset_impl)
    return config
