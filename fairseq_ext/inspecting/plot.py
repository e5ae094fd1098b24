"""Draws a run's shares, their schedule and its lengths."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, ScalarFormatter

from fairseq_ext.errors import InputError, printable
from fairseq_ext.inspecting.figures import Figures
from fairseq_ext.mix.ledger import Mixture
from fairseq_ext.sampling.arrays import Array
from fairseq_ext.sampling.length_classes import EDGES

MOST_BARS = 24
MOST_NAMED_LINES = 6
DASHES = ("-", "--", ":")  # so that equal lines do not hide each other
PERCENT = FuncFormatter(lambda share, _: f"{share * 100:.3g}%")


def check_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot {path}: end its name with .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise InputError(f"--plot {path}: there is no folder {path.parent}")


def draw(figures: Figures, mixture: Mixture, path: Path) -> None:
    names = [printable(corpus.name.removeprefix("main:")) for corpus in figures.corpora]
    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style):
        picture = Figure(figsize=(15, 5.5), layout="constrained")
        shares, schedule, lengths = picture.subplots(1, 3)
        _draw_shares(shares, figures, names)
        _draw_schedule(schedule, mixture, names)
        _draw_lengths(lengths, figures)
        picture.savefig(path, dpi=110)


def _draw_shares(axes: Any, figures: Figures, names: Sequence[str]) -> None:
    rows = np.array([corpus.rows for corpus in figures.corpora])
    order, places = np.argsort(-rows, kind="stable"), np.arange(len(rows))
    after = np.array([corpus.row_share for corpus in figures.corpora])
    series = (
        ("before sampling", rows / rows.sum(), "silver"),
        (f"in epoch {figures.epoch}", after, "C0"),
    )
    for shift, (label, shares, colour) in zip((-0.2, 0.2), series):
        if len(rows) <= MOST_BARS:
            axes.barh(places + shift, shares[order], 0.4, label=label, color=colour)
        else:
            axes.semilogx(shares[order], places, ".", label=label, color=colour)
    named = (
        places if len(rows) <= MOST_BARS else np.linspace(0, len(rows) - 1, MOST_BARS).astype(int)
    )
    axes.set_yticks(named, [names[number] for number in order[named]])
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PERCENT)
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(title=f"Shares of rows, {len(rows):,} corpora by size")
    axes.legend(loc="lower right")


def _draw_schedule(axes: Any, mixture: Mixture, names: Sequence[str]) -> None:
    epochs, shares = _scheduled_shares(mixture)
    many = len(names) > MOST_NAMED_LINES
    # Of many corpora, name those that change most, and then the largest.
    change = np.ptp(shares, axis=0) / np.maximum(shares.max(axis=0), 1e-12)
    rising = shares[-1] > shares[0]
    ranked = np.lexsort((-shares.mean(axis=0), -change.round(2)))
    by_trend = [ranked[rising[ranked] == trend] for trend in (True, False)]
    half = [each[: MOST_NAMED_LINES // 2] for each in by_trend]
    named = list(dict.fromkeys(np.concatenate([*half, ranked]).tolist()))[:MOST_NAMED_LINES]
    if many:
        axes.semilogy(epochs, shares, color="silver", linewidth=0.5)
    for number, dashes in zip(sorted(named), cycle(DASHES)):
        axes.plot(epochs, shares[:, number], label=names[number], linewidth=2, linestyle=dashes)
    axes.yaxis.set_major_formatter(PERCENT)
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(
        title="Shares of rows, by epoch", xlabel="epoch", **({} if many else {"ylim": (0, None)})
    )
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.11), ncols=3, frameon=False)


def _scheduled_shares(mixture: Mixture) -> tuple[Array, Array]:
    schedules = [
        mixture.sampling.temperature,
        *(each.weight for each in mixture.members if each.weight),
    ]
    last = max(10, int(1.2 * max(max(schedule.epochs) for schedule in schedules)))
    epochs = np.unique(np.linspace(1, last, 200).astype(int))
    return epochs, np.array(
        [mixture.sampling.shares(mixture.members, 0, epoch)[0] for epoch in epochs.tolist()]
    )


def _draw_lengths(axes: Any, figures: Figures) -> None:
    counts = figures.length_counts
    used = np.flatnonzero(counts.sum(axis=0)).tolist()
    first, stop = max(used[0], 1), used[-1] + 1
    edges = EDGES[first - 1 : stop] + 0.5
    labels = ["source", "target"] if len(counts) == 2 else ["rows"]
    for side, label, dashes in zip(counts, labels, DASHES):
        heights = side[first:stop] / np.diff(edges) / side.sum()
        axes.stairs(heights, edges, label=label, linewidth=1.5, linestyle=dashes)
    if edges[-1] > 30 * np.median(np.repeat(EDGES, counts.sum(axis=0) * 1000 // counts.sum())):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_major_formatter(PERCENT)
    axes.set(title=f"Lengths in epoch {figures.epoch}", xlabel="length", ylabel="share of rows")
    axes.legend()
