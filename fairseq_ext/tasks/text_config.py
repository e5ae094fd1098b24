"""The options of the tasks that read text."""

from dataclasses import asdict, dataclass
from typing import Any

from fairseq.registry import REGISTRIES

from fairseq_ext.tasks.planned_config import PlannedConfig, from_fairseq, option


@dataclass
class TextConfig(PlannedConfig):
    subword_samples: int = option(
        1, "keep this many sampled tokenizations of training text, and use the next each epoch"
    )
    subword_nbest: int = option(64, "draw each from this many of a sentence's likeliest splits")

    bpe_options: Any = from_fairseq("bpe", None)
    tokenizer_options: Any = from_fairseq("tokenizer", None)

    @classmethod
    def from_namespace(cls, args: Any) -> Any:
        """A namespace has a tokenizer's options beside its name, and Hydra has them under it."""
        config = super().from_namespace(args)
        for kind in ("bpe", "tokenizer"):
            name = getattr(args, kind, None)
            if isinstance(name, str):
                known = REGISTRIES[kind]["dataclass_registry"].get(name)
                options = asdict(known.from_namespace(args)) if known else {}
                setattr(config, f"{kind}_options", {**options, "_name": name})
        return config
