"""The half of a translation task that `fairseq-generate` and `fairseq-interactive` call."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from fairseq_ext.data.base import Batch
from fairseq_ext.data.typed import TypedDataset, TypedRows, split_direction
from fairseq_ext.decoding import steering
from fairseq_ext.errors import InputError
from fairseq_ext.mix.direction import Direction, parse_direction
from fairseq_ext.mix.spec import CorpusSpec
from fairseq_ext.mix.token_settings import Framing
from fairseq_ext.tasks.planned_task import PlannedTask
from fairseq_ext.tasks.splits import Splits
from fairseq_ext.tasks.vocabulary import Vocabulary
from fairseq_ext.tokenizers import SENTENCEPIECE, Tokenizers


class DecodingTask(PlannedTask):
    vocabulary: Vocabulary
    tokenizers: Tokenizers
    splits: Splits
    lang_pairs: list[str]
    direction: Direction | None  # None if there are several, and the options name none

    def input_corpus(self, direction: Direction) -> CorpusSpec:
        """The corpus whose tokens input in this direction gets."""
        raise NotImplementedError

    def build_tokenizer(self, args: Any) -> Any:
        if self.direction is None and self.tokenizers.steps.tokenizer.get("_name") == "moses":
            raise InputError("--tokenizer moses has rules for each language, so give -s and -t")
        if self.direction is None or not self.tokenizers.steps.tokenizer:
            return self.tokenizers.tokenizer("")
        source, target = map(self.tokenizers.tokenizer, self.direction)
        return SimpleNamespace(encode=source.encode, decode=target.decode)

    def build_bpe(self, args: Any) -> Any:
        if self.tokenizers.steps.bpe.get("sentencepiece_enable_sampling"):
            return super().build_bpe(args)
        bpe = self.tokenizers.bpe()
        if bpe is not None and self.cfg.post_process == SENTENCEPIECE:
            return SimpleNamespace(encode=bpe.encode, decode=str)  # joining twice would eat spaces
        return bpe

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[torch.Tensor], list[int]]:
        """Without -s and -t, every line begins with its direction. So no text is taken for one."""
        if self.direction is not None:
            return super().get_interactive_tokens_and_lengths(lines, encode_fn)
        named = [[*line.split(maxsplit=1), "", ""][:2] for line in lines]
        tokens, lengths = super().get_interactive_tokens_and_lengths(
            [text for _, text in named], encode_fn
        )
        rows = TypedRows(tokens)
        rows.directions = [self._named_direction(name or self.lang_pairs[0]) for name, _ in named]
        return rows, lengths

    def build_dataset_for_inference(
        self, src_tokens: list[torch.Tensor], src_lengths: list[int], constraints: Any = None
    ) -> TypedDataset:
        if self.cfg.prefix_size or self.cfg.score_reference:
            raise InputError(
                "--prefix-size and --score-reference need references, and typed input has none"
            )
        named = src_tokens.directions if isinstance(src_tokens, TypedRows) else ()
        # Typed text may name a language token, which stored rows never do.
        sizes = len(self.vocabulary.source), len(self.vocabulary.target)
        return TypedDataset(
            [tokens.numpy() for tokens in src_tokens],
            named or [self._only_direction()] * len(src_tokens),
            self._input_framing,
            replace(self.splits.format, vocabulary_sizes=sizes),
            constraints,
            self.vocabulary.tokens.languages if named else None,
        )

    def build_generator(
        self,
        models: Any,
        args: Any,
        seq_gen_cls: Any = None,
        extra_gen_cls_kwargs: Any = None,
        **kwargs: Any,
    ) -> Any:
        if getattr(args, "replace_unk", None) is not None:
            raise InputError("--replace-unk is not supported; --print-alignment gives the links")
        added = [self.vocabulary.added_ids(side) for side in (0, 1)]
        hidden = added[1]
        if self.cfg.keep_inference_langtok:
            hidden = set()
        elif self.direction is not None:
            framing = self._input_framing(self.direction)
            hidden = {*framing.target_prefix, framing.decoder_start}
        extra = dict(extra_gen_cls_kwargs or {})
        generator = super().build_generator(models, args, seq_gen_cls, extra, **kwargs)
        return steering.hide_added_tokens(generator, hidden, *added)

    def inference_step(
        self,
        generator: Any,
        models: Any,
        sample: Batch,
        prefix_tokens: Any = None,
        constraints: Any = None,
    ) -> Any:
        constraints, named = split_direction(constraints, self.vocabulary.tokens.languages)
        framing = self._input_framing(named or self._only_direction())
        if self.cfg.prefix_size and sample.get("target") is not None:
            # fairseq-generate counted the language token.
            prefix_tokens = sample["target"][:, : len(framing.target_prefix) + self.cfg.prefix_size]
        return steering.generate(generator, models, sample, framing, prefix_tokens, constraints)

    def _input_framing(self, direction: Direction) -> Framing:
        return self.vocabulary.framing(self.input_corpus(direction))

    def _only_direction(self) -> Direction:
        if self.direction is None:
            raise InputError("give the direction to decode with -s and -t")
        return self.direction

    def _named_direction(self, name: str) -> Direction:
        try:
            direction = parse_direction(name, self.vocabulary.tokens.languages)
        except InputError as error:
            raise InputError(
                f"without -s and -t, a line begins with its direction: {error}"
            ) from None
        self.vocabulary.tokens.check_known(direction)
        return direction
