"""Best-path CTC decoding, in the shape that `fairseq-generate` expects."""

import math
from typing import Any

import torch


class CtcGenerator:
    def __init__(self, blank: int, eos: int) -> None:
        self.blank, self.eos = blank, eos

    @torch.no_grad()
    def generate(
        self, models: list[Any], sample: dict[str, Any], **unused: Any
    ) -> list[list[dict[str, Any]]]:
        """An ensemble's probabilities are averaged."""
        outputs = [model(**sample["net_input"]) for model in models]
        each = [model.get_normalized_probs(output, True) for model, output in zip(models, outputs)]
        scores, labels = (torch.stack(each).logsumexp(dim=0) - math.log(len(models))).max(dim=-1)
        padding = outputs[0]["padding_mask"]
        real = torch.ones_like(labels.T, dtype=torch.bool) if padding is None else ~padding
        hypotheses = []
        for path, path_scores, frames in zip(labels.T.cpu(), scores.T.cpu(), real.cpu()):
            kept = frames & (path != self.blank) & (path.diff(prepend=path[:1] - 1) != 0)
            hypothesis = {
                "tokens": path[kept],
                "score": path_scores[frames].mean().nan_to_num(),
                "positional_scores": path_scores[kept],
                "alignment": None,
            }
            hypotheses.append([hypothesis])
        return hypotheses
