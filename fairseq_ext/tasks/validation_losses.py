"""The validation loss of each direction or corpus, beside the total."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from fairseq import metrics, utils
from fairseq.logging.progress_bar import BaseProgressBar

from fairseq_ext.errors import InputError
from fairseq_ext.tables import table
from fairseq_ext.tasks.planned_config import PlannedConfig

logger = logging.getLogger(__name__)

KEY = "corpus_losses"
METRICS = ("loss", "ppl", "bleu", "chrf")
MOST_ON_THE_LINE = 6


def loss_table(
    ranks: int, rank: int, corpus: int, loss: Any, size: Any, logs: dict[str, Any]
) -> torch.Tensor:
    """Each rank fills its own row, so the ranks' tables can be summed whatever their corpora."""
    likelihood = (
        (logs["nll_loss"], logs["ntokens"])
        if "nll_loss" in logs
        else (loss, logs.get("ntokens", size))
    )
    rows = torch.zeros(ranks, 5, dtype=torch.float64)
    rows[rank] = torch.tensor(
        [float(each) for each in (corpus, loss, size, *likelihood)], dtype=torch.float64
    )
    return rows


def log_losses(labels: Sequence[str], logs: Sequence[dict[str, Any]]) -> None:
    for corpus, loss, size, nll, tokens in (
        row for log in logs if KEY in log for row in log[KEY].tolist()
    ):
        if size and tokens:
            label = labels[int(corpus)]
            metrics.log_scalar(f"loss_{label}", loss / size / math.log(2), size, 30, round=3)
            metrics.log_scalar(f"_nll_{label}", nll / tokens / math.log(2), tokens)
            metrics.log_derived(f"ppl_{label}", partial(_perplexity, f"_nll_{label}"), 31)


def check_best_metric(
    cfg: PlannedConfig, names: Sequence[str], labels: Sequence[str], split: str
) -> None:
    best = cfg.best_checkpoint_metric
    name, _, label = best.partition("_")
    if name in ("bleu", "chrf") and name in names and not cfg.maximize_best_checkpoint_metric:
        raise InputError(f"the best {best} is the highest: add --maximize-best-checkpoint-metric")
    if name in METRICS and "-" in label and label not in labels:
        raise InputError(
            f"--best-checkpoint-metric is {best}, but {split} has only {', '.join(labels)}"
        )
    if name in ("bleu", "chrf") and name not in names and (label in labels or not label):
        raise InputError(f"--best-checkpoint-metric {best} needs --eval-bleu")


def keep_the_line_short(stats: dict[str, Any], labels: Sequence[str], best_metric: str) -> None:
    """With many labels, the console gets their figures as a table. Other logs get them as usual."""
    labels = list(dict.fromkeys(labels))
    if len(labels) <= MOST_ON_THE_LINE:
        return
    shown = [name for name in METRICS if any(f"{name}_{label}" in stats for label in labels)]
    rows = [[label, *(str(stats.get(f"{name}_{label}", "")) for name in shown)] for label in labels]
    logger.info(f"validation in detail\n{table(['', *shown], rows)}")
    for key in {f"{name}_{label}" for name in shown for label in labels} & stats.keys() - {
        best_metric
    }:
        stats[key] = _Detail(stats[key])
    BaseProgressBar._format_stats = _format_without_details


class _Detail(float):
    pass


def _format_without_details(
    bar: Any, stats: dict[str, Any], format_all: Any = BaseProgressBar._format_stats
) -> Any:
    return format_all(
        bar, {key: value for key, value in stats.items() if type(value) is not _Detail}
    )


def _perplexity(key: str, meters: Any) -> float:
    return float(utils.get_perplexity(meters[key].avg))
