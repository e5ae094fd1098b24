"""The batch that holds several length groups. Each group is a batch in fairseq's layout."""

import numpy as np
import torch

from fairseq_ext.data.base import Batch
from fairseq_ext.sampling.arrays import Array

LENGTH_GROUPS = "length_groups"


def join_length_groups(groups: list[Batch], group_sizes: Array) -> list[Batch]:
    """Return a batch for each row of `group_sizes` that is not all zeros.

    `groups` has an element for each nonzero entry of `group_sizes`, in row-major order.
    """
    batches = []
    start = 0
    for group_count in np.count_nonzero(group_sizes, axis=1).tolist():
        if members := groups[start : start + group_count]:
            batches.append(
                {
                    "id": torch.cat([group["id"] for group in members]),
                    "nsentences": sum(group["nsentences"] for group in members),
                    "ntokens": sum(group["ntokens"] for group in members),
                    LENGTH_GROUPS: members,
                }
            )
        start += group_count
    return batches


def get_length_groups(batch: Batch) -> list[Batch]:
    """Return the groups of `batch`. A batch in fairseq's layout is its own only group."""
    return batch.get(LENGTH_GROUPS, [batch])
