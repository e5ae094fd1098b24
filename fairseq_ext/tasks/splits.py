"""Finds and opens the corpora of one split."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairseq_ext.corpora.discovery import Folders, PairFiles
from fairseq_ext.corpora.parallel import Pair, PairOpener
from fairseq_ext.corpora.text_pairs import TextOpener
from fairseq_ext.data.framing import TokenFormat
from fairseq_ext.data.stored import StoredCorpus, StoredDataset
from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.direction import MONOLINGUAL
from fairseq_ext.mix.ledger import Mixture
from fairseq_ext.mix.shares import Member, Sampling
from fairseq_ext.mix.spec import CorpusSpec
from fairseq_ext.mix.token_settings import Framing

logger = logging.getLogger(__name__)

DATASET_IMPLS = (None, "mmap", "lazy", "cached", "raw")
MANY_UNKNOWN = 0.05
Shards = list[list[PairFiles]]


@dataclass(frozen=True)
class SplitOptions:
    upsample_primary: int = 1
    share_reversed: bool = False
    needs_alignments: bool = False
    validation_optional: bool = False
    text_only: bool = False
    samples_subwords: bool = False


@dataclass(frozen=True)
class Splits:
    dataset_class: type[StoredDataset]
    format: TokenFormat
    new_opener: Callable[[TextOpener | None], PairOpener]
    new_text_opener: Callable[[bool], TextOpener]  # for training, or not
    framing: Callable[[CorpusSpec], Framing]
    options: SplitOptions

    def open(
        self,
        specs: Sequence[CorpusSpec],
        split: str,
        combine: bool,
        purpose: str,
        sampling: Sampling,
    ) -> StoredDataset | None:
        if purpose == "train":
            return self._for_training(specs, split, combine, sampling)
        return self._for_evaluation(specs, split, combine, validating=purpose == "validate")

    def _for_training(
        self, specs: Sequence[CorpusSpec], split: str, combine: bool, sampling: Sampling
    ) -> StoredDataset:
        found = self._find(specs, split, combine, self.options.share_reversed)
        missing = [
            _not_found(spec, split, self.options.text_only) for spec, shards in found if not shards
        ]
        raise_all(missing, "these corpora are missing")
        if self.options.needs_alignments and not any(
            part.alignments for _, shards in found for parts in shards for part in parts
        ):
            raise InputError(f"--load-alignments: no corpus has {split}.align.SRC-TGT.idx and .bin")
        if self.options.samples_subwords and not _has_text(found):
            raise InputError("--subword-samples needs text, and all training corpora are binarized")
        opener = self._opener(found, training=True)
        rows, _kept_open = self._check(found, opener, needs_target=True)

        corpora, members = [], []
        for spec, shards in found:
            for name, parts, repeats in self._units(spec, shards, split):
                corpora.append(self._corpus(spec, parts, name))
                shard_rows = tuple(sum(rows[part] for part in shard) for shard in parts)
                members.append(Member(name, spec.name, shard_rows, repeats, spec.weight))
            if (
                spec.weight
                and any(spec.weight.values)
                and not any(rows[p] for s in shards for p in s)
            ):
                raise InputError(f"{spec.name} has a weight, but {shards[0][0].source} has no rows")
        sampling.check(members)
        return self.dataset_class(corpora, self.format, opener, Mixture(members, sampling))

    def _for_evaluation(
        self, specs: Sequence[CorpusSpec], split: str, combine: bool, validating: bool
    ) -> StoredDataset | None:
        """Each corpus's first shard that has the split. Corpora without it are skipped."""
        specs = [spec for spec in specs if not spec.train_only]
        everything = self._find(specs, split, combine, share_reversed=False)
        found = [(spec, shards[:1]) for spec, shards in everything if shards]
        if not found:
            if validating and self.options.validation_optional:
                return None
            raise_all(
                (_not_found(spec, split, self.options.text_only) for spec in specs),
                f"no corpus has a {split} set",
            )
        if skipped := [spec.name for spec, shards in everything if not shards]:
            logger.warning(f"these corpora have no {split} set: {', '.join(skipped)}")
        opener = self._opener(found, training=False)
        _kept_open = self._check(found, opener, needs_target=validating)
        corpora = [self._corpus(spec, shards, spec.name) for spec, shards in found]
        return self.dataset_class(corpora, self.format, opener)

    def _opener(self, found: list[tuple[CorpusSpec, Shards]], training: bool) -> PairOpener:
        return self.new_opener(self.new_text_opener(training) if _has_text(found) else None)

    def _corpus(
        self, spec: CorpusSpec, shards: Sequence[Sequence[PairFiles | Pair]], name: str
    ) -> StoredCorpus:
        framing = self.framing(spec)
        if (self.format.truncate_source_to or 2**31) <= len(framing.source_prefix):
            raise InputError(f"--max-source-positions leaves no room for a sentence of {spec.name}")
        return StoredCorpus(name, spec.direction, framing, shards)

    def _find(
        self, specs: Sequence[CorpusSpec], split: str, combine: bool, share_reversed: bool
    ) -> list[tuple[CorpusSpec, Shards]]:
        folders, seen, found = Folders(self.options.text_only), set(), []
        for spec in specs:
            reversed_first = share_reversed and (spec.kind, spec.direction.reversed) in seen
            seen.add((spec.kind, spec.direction))
            found.append((spec, folders.shards(spec, split, combine, reversed_first)))
        return found

    def _check(
        self, found: list[tuple[CorpusSpec, Shards]], opener: PairOpener, needs_target: bool
    ) -> tuple[dict[PairFiles, int], list[Pair]]:
        """The rows of every part of every shard, and the first shards' parts, still open."""
        rows, first_shards, faults = {}, [], []
        for spec, shards in found:
            for part in (part for shard in shards for part in shard):
                if needs_target and part.target is None and spec.direction != MONOLINGUAL:
                    faults.append(f"{part.source} has no {spec.direction.target} side beside it")
                try:
                    pair = opener.open(part)
                except InputError as error:
                    faults.append(str(error))
                    continue
                rows[part] = len(pair)
                if pair.text is not None:
                    suspect = max(pair.text.unknown_rates) > MANY_UNKNOWN
                    logger.log(
                        logging.WARNING if suspect else logging.INFO,
                        f"{spec.name}, {part.source}: {pair.text.summary()}"
                        + "; do the tokenizer and the dictionary suit this text?" * suspect,
                    )
                if part in shards[0]:
                    first_shards.append(pair)
        raise_all(faults, "cannot use these files")
        return rows, first_shards

    def _units(self, spec: CorpusSpec, shards: Shards, split: str) -> list[tuple[str, Shards, int]]:
        """A corpus is sampled as one, unless its first part counts several times."""
        most_parts = max(map(len, shards))
        if self.options.upsample_primary == 1 or most_parts == 1:
            return [(spec.name, shards, 1)]
        return [
            (
                f"{spec.name}/{split}{number or ''}",
                [shard[number : number + 1] for shard in shards],
                1 if number else self.options.upsample_primary,
            )
            for number in range(most_parts)
        ]


def _has_text(found: list[tuple[CorpusSpec, Shards]]) -> bool:
    return any(part.text for _, shards in found for parts in shards for part in parts)


def _not_found(spec: CorpusSpec, split: str, text_only: bool) -> str:
    forms = "as text, which --dataset-impl raw asks for" if text_only else "binarized or as text"
    direction, where = spec.direction, f"{', '.join(spec.folders)}, {forms}"
    if spec.files is not None:
        return f"{spec.name}: its files in the mix file have no {split}"
    if direction == MONOLINGUAL:
        return f"{spec.name}: there is no {split} in {where}"
    return (
        f"{spec.name}: neither {split}.{direction}.{direction.source} nor "
        f"{split}.{direction.reversed}.{direction.source} is in {where}"
    )
