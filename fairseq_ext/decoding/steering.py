"""Makes fairseq's generators start with a language token, and keep it out of their results."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from fairseq import search, utils
from fairseq.sequence_scorer import SequenceScorer

from fairseq_ext.mix.token_settings import Framing


def generate(
    generator: Any,
    models: Any,
    sample: dict[str, Any],
    framing: Framing,
    prefix: torch.Tensor | None = None,
    constraints: torch.Tensor | None = None,
) -> Any:
    """The language token comes first, and then the prefix or the constraints."""
    inputs, source = sample["net_input"], sample["net_input"]["src_tokens"]
    if framing.language_ids and "src_lang_id" not in inputs:
        inputs["src_lang_id"] = source.new_full((len(source), 1), framing.language_ids[0])
    if framing.target_prefix:
        forced = source.new_tensor(framing.target_prefix).expand(len(source), -1)
        if prefix is None:
            prefix = forced
        elif not torch.equal(prefix[:, :1], forced):
            prefix = torch.cat([forced, prefix], dim=1)
    if isinstance(getattr(generator, "search", None), ConstraintsAfterPrefix):
        generator.search.forced_steps = len(framing.target_prefix)
        if constraints is None:
            constraints = source.new_zeros(len(source), 1)
    elif constraints is not None and not constraints.any():
        constraints = None
    with torch.no_grad():
        return generator.generate(
            models,
            sample,
            prefix_tokens=prefix,
            constraints=constraints,
            bos_token=framing.decoder_start,
        )


def hide_added_tokens(
    generator: Any,
    hidden: Collection[int],
    source_tokens: Collection[int],
    target_tokens: Collection[int],
) -> Any:
    """`hidden` tokens are not printed. Alignments count none of the added tokens of a side."""
    if type(generator) is SequenceScorer:
        aligns = generator.compute_alignment
        generator = ReferenceScorer(generator)
        generator.extract_alignment = utils.extract_hard_alignment if aligns else None
    if hasattr(generator, "symbols_to_strip_from_output"):
        generator.symbols_to_strip_from_output = {*generator.symbols_to_strip_from_output, *hidden}
    if getattr(generator, "extract_alignment", None):
        added = [
            torch.tensor(list(each), dtype=torch.int64) for each in (source_tokens, target_tokens)
        ]
        generator.extract_alignment = partial(_between_words, generator.extract_alignment, added)
    if type(getattr(generator, "search", None)) is search.LexicallyConstrainedBeamSearch:
        generator.search = ConstraintsAfterPrefix(
            generator.tgt_dict, generator.search.representation
        )
    return generator


class ReferenceScorer:
    """fairseq's scorer has no place to change how alignments are extracted."""

    extract_alignment: Callable[..., Any] | None = None

    def __init__(self, scorer: SequenceScorer) -> None:
        self._scorer, self.pad, self.eos = scorer, scorer.pad, scorer.eos
        self.symbols_to_strip_from_output = scorer.symbols_to_strip_from_output
        scorer.compute_alignment = False

    def generate(self, models: Any, sample: dict[str, Any], **unused: Any) -> Any:
        results = self._scorer.generate(models, sample)
        for (only,), *sides in zip(results, sample["net_input"]["src_tokens"], sample["target"]):
            if self.extract_alignment and only["attention"] is not None:
                only["alignment"] = self.extract_alignment(
                    only["attention"], *sides, self.pad, self.eos
                )
        return results


class ConstraintsAfterPrefix(search.LexicallyConstrainedBeamSearch):
    """Begins after the forced tokens. Under them, impossible hypotheses would fill the beam."""

    forced_steps = 0

    def step(self, step: int, lprobs: torch.Tensor, scores: Any, *unused: Any) -> Any:
        beam = lprobs.size(1)
        if step < self.forced_steps:
            self.constraint_states: list[Any] = [
                each[:1] * 2 * beam for each in self.constraint_states
            ]
            return search.BeamSearch.step(self, step, lprobs, scores)
        if step > self.forced_steps or step == 0:
            return super().step(step, lprobs, scores)
        for row, states in enumerate(self.constraint_states):
            if not states[0].finished:
                lprobs[row, :, self.eos] = -torch.inf
        return super().step(0, lprobs + scores[:, :, step - 1 :], None)


def _between_words(
    extract: Callable[..., Any],
    added: list[torch.Tensor],
    attention: torch.Tensor,
    source: torch.Tensor,
    target: torch.Tensor,
    pad: int,
    eos: int,
) -> Any:
    source, target = (
        side.masked_fill(torch.isin(side, tokens.to(side.device)), pad)
        for side, tokens in zip((source, target), added)
    )
    return extract(attention, source, target, pad, eos)
