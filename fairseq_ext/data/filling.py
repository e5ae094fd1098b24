"""Brings a short batch up to its fixed shape, with rows that count for nothing."""

from typing import Any

import torch

from fairseq_ext.data.base import Batch

# How many of a batch's last rows are blank. `nsentences` and `ntokens` leave them out.
BLANK_ROWS = "blank_rows"


def filled(batch: Batch, blank: Batch, rows: int) -> Batch:
    blank = {key: value for key, value in blank.items() if not key.startswith("align")}
    missing = rows - len(batch["id"])
    return {**_extended(batch, blank, missing), BLANK_ROWS: missing} if missing else batch


def _extended(value: Any, blank: Any, count: int) -> Any:
    if isinstance(value, dict):
        return {key: _extended(each, blank.get(key), count) for key, each in value.items()}
    if isinstance(blank, torch.Tensor):
        return torch.cat([value, blank.expand(count, *blank.shape[1:])])
    return value
