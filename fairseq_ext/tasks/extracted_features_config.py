"""The options of `--task extracted_features`."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq_ext.tasks.planned_config import PlannedConfig, option


@dataclass
class ExtractedFeaturesConfig(PlannedConfig):
    corpora: Any = option(None, "name=folder,name=folder, relative to data (default: data itself)")
    labels: str = option(
        "ltr", "read labels from SPLIT.LABELS, and their list from dict.LABELS.txt"
    )
    aux_target_postfix: Optional[str] = option(None, "the suffix of files with auxiliary targets")
    min_length: int = option(3, "skip training utterances with fewer frames")
    max_length: Optional[int] = option(None, "skip training utterances with more frames")
    half_features: bool = option(False, "make batches in float16, for a half-precision model")
