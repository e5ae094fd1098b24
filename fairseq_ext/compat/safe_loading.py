"""torch's safe loading refuses the few plain types that fairseq's checkpoints hold."""

import argparse
import collections

from .registry import after_import


@after_import("fairseq.checkpoint_utils")
def allow_plain_types(checkpoint_utils: object) -> None:
    import numpy as np
    import torch

    # The stock translation task stores its BLEU counts as numpy values.
    array_builder, scalar_builder = np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]
    number_types = [type(np.dtype(code)) for code in ("i4", "i8", "f4", "f8")]
    torch.serialization.add_safe_globals(
        [
            argparse.Namespace,
            collections.defaultdict,
            dict,
            np.dtype,
            np.ndarray,
            array_builder,  # type: ignore[list-item]
            scalar_builder,  # type: ignore[list-item]
            *number_types,
        ]
    )
