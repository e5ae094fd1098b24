"""fairseq's wav2vec-U on our dataset. Load it with `common.user_dir=fairseq_ext.wav2vec_u`.

It is apart from the other tasks, because fairseq's example must be importable as `examples`.
"""

import importlib
import sys
from typing import Any

from fairseq.tasks import register_task

from fairseq_ext.compat.registry import replaced
from fairseq_ext.data import ExtractedFeaturesDataset

EXAMPLE = "fairseq.examples.wav2vec.unsupervised"

sys.modules["examples"] = importlib.import_module("fairseq.examples")
for _module in ("fairseq_ext.tasks", f"{EXAMPLE}.models"):
    importlib.import_module(_module)
_stock: Any = importlib.import_module(f"{EXAMPLE}.tasks.unpaired_audio_text")


@register_task("unpaired_features_text", dataclass=_stock.UnpairedAudioTextConfig)
class UnpairedFeaturesText(_stock.UnpairedAudioText):
    def load_dataset(self, *args: Any, **kwargs: Any) -> None:
        with replaced(_stock, "ExtractedFeaturesDataset", ExtractedFeaturesDataset):
            super().load_dataset(*args, **kwargs)
