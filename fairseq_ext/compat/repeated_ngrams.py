"""Without its CUDA extension, `--no-repeat-ngram-size` looks at padding, and blocks nothing."""

import math
from typing import Any

from .registry import after_import


@after_import("fairseq.ngram_repeat_block")
def look_at_the_tokens_so_far(blocking: Any) -> None:
    def block(blocker: Any, tokens: Any, lprobs: Any, rows: int, beam: int, step: int) -> Any:
        size = blocker.no_repeat_ngram_size
        if step < size:
            return lprobs
        written = tokens[:, 1 : step + 1]  # the first is </s>, which must stay possible
        ngrams = written.unfold(1, size, 1)
        repeats = (ngrams[..., :-1] == written[:, None, step + 1 - size :]).all(2)
        # A forced prefix leaves one token, and the search would fail without it.
        repeats &= (lprobs > -math.inf).sum(1, keepdim=True) > 1
        lprobs[repeats.nonzero()[:, 0], ngrams[..., -1][repeats]] = -math.inf
        return lprobs

    blocking.NGramRepeatBlock._no_repeat_ngram = block
