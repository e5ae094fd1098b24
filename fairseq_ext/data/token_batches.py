"""The batches of fairseq's text tasks, from padded cells."""

from collections.abc import Sequence

import numpy as np

from fairseq_ext.data.base import Batch
from fairseq_ext.data.padding import Padding, split_rows
from fairseq_ext.sampling.arrays import Array, starts_of


def token_batches(
    ids: Array, corpus: Array, source: Padding, cells: Array, counted: Array
) -> list[Batch]:
    """Batches with a source and no target yet. `counted` is each row's part of `ntokens`."""
    sizes = source.sizes
    return [
        {
            "id": batch_ids,
            "corpus_id": corpus_ids,
            "nsentences": rows,
            "ntokens": ntokens,
            "net_input": {"src_tokens": tokens, "src_lengths": lengths},
            "target": None,
        }
        for batch_ids, corpus_ids, rows, ntokens, tokens, lengths in zip(
            split_rows(ids, sizes),
            split_rows(corpus, sizes),
            sizes.tolist(),
            np.add.reduceat(counted, starts_of(sizes)).tolist(),
            source.split(cells),
            split_rows(source.lengths, sizes),
        )
    ]


def shifted(padding: Padding, target: Array, first_tokens: Array | int, pad: int) -> Array:
    """What a decoder is fed: each row one cell later, after its first token."""
    fed = np.empty_like(target)
    fed[1:] = target[:-1]
    fed[padding.firsts] = first_tokens
    fed[padding.holes] = pad
    return fed


def pair_batches(
    ids: Array,
    corpus: Array,
    paddings: Sequence[Padding],
    cells: Sequence[Array],
    decoder_starts: Array,
    language_ids: Array | None,
    pad: int,
) -> list[Batch]:
    """The translation task's batches. All arrays have their rows in the final order."""
    for padding, side in zip(paddings, cells):
        side[padding.holes] = pad
    batches = token_batches(ids, corpus, paddings[0], cells[0], paddings[-1].lengths)
    if len(cells) > 1:
        padding, target = paddings[1], cells[1]
        previous = shifted(padding, target, decoder_starts, pad)
        for batch, wanted, fed in zip(batches, padding.split(target), padding.split(previous)):
            batch["target"] = wanted
            batch["net_input"]["prev_output_tokens"] = fed
    if language_ids is not None:
        sources, targets = (
            split_rows(side[:, None].copy(), paddings[0].sizes) for side in language_ids.T
        )
        for batch, source_ids, target_ids in zip(batches, sources, targets):
            batch["net_input"]["src_lang_id"] = source_ids
            batch["tgt_lang_id"] = target_ids
    return batches
