"""The tables that a training run logs about its data."""

from fairseq_ext.data.epoch import Epoch
from fairseq_ext.tables import table


def mix_table(epoch: Epoch) -> str:
    cells = epoch.catalog.cells
    drawn, _ = epoch.draws.rows_and_tokens()
    return table(
        ["corpus", "rows", "filtered", "share", "passes an epoch"],
        (
            [
                name,
                f"{rows:,}",
                f"{rows - usable:,}",
                f"{share:.2%}",
                f"{draws / max(usable, 1):.2f}",
            ]
            for name, rows, usable, draws, share in zip(
                epoch.catalog.dataset.names,
                cells.all_rows,
                cells.usable_rows,
                drawn,
                drawn / drawn.sum(),
            )
        ),
    )


def shares_table(epoch: Epoch) -> str:
    rows, tokens = epoch.draws.rows_and_tokens()
    return table(
        ["corpus", "rows drawn", "share of rows", "share of tokens"],
        (
            [name, f"{count:,}", f"{row_share:.2%}", f"{token_share:.2%}"]
            for name, count, row_share, token_share in zip(
                epoch.catalog.dataset.names, rows, rows / rows.sum(), tokens / tokens.sum()
            )
        ),
    )
