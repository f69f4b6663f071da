"""Warn when the filter leaves few of the rows. The audit repeats the warning from the manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.config.schema import ITEM_IDX, RATING, SIDES, USER_IDX, Side
from pipeline.partitioned import Partitioned

# The least share of the rows that may be left without a warning. On five stars, a usual threshold leaves about half.
MIN_KEPT, MIN_POSITIVES = 1 / 2, 1 / 3


@dataclass(frozen=True)
class Loss:
    """Holds the rows before and after the step that one setting turns on, and how many each are."""

    setting: str
    before: Partitioned[pl.DataFrame]
    after: Partitioned[pl.DataFrame]
    n_before: int
    n_after: int

    @property
    def count(self) -> int:
        """Return the number of rows that the step dropped."""
        return self.n_before - self.n_after


def loss_warnings(losses: Sequence[Loss], n_kept: int, raw_indexes: Mapping[Side, pl.DataFrame]) -> list[str]:
    """Return the warning if the loss is large, with a row that the largest step dropped and one that it did not."""
    share_kept = share_positive = 1.0
    for loss in losses:
        if loss.setting == "labels.threshold":
            share_positive = loss.n_after / loss.n_before
        else:
            share_kept *= loss.n_after / loss.n_before
    if share_kept >= MIN_KEPT and share_positive >= MIN_POSITIVES:
        return []
    n_dropped, largest = sum(loss.count for loss in losses), max(losses, key=lambda loss: loss.count)
    dropped = largest.before.map(_rows_not_in, largest.after)
    lost, kept = (_describe_first(rows, largest, raw_indexes) for rows in (dropped, largest.after))
    by_setting = ", ".join(f"{loss.count:,} by {loss.setting}" for loss in losses if loss.count)
    return [
        f"The filter left out {n_dropped:,} of {n_dropped + n_kept:,} rows: {by_setting}. For example, "
        f"{largest.setting} left out {lost}, and kept {kept}.\n"
        f"If that is more than was meant, and the recipe does not follow a paper, relax {largest.setting}."
    ]


def _rows_not_in(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    keys = [name for name in (USER_IDX, ITEM_IDX, RATING) if name in before.columns]
    return before.join(after, on=keys, how="anti", maintain_order="left")


def _describe_first(rows: Partitioned[pl.DataFrame], loss: Loss, raw_indexes: Mapping[Side, pl.DataFrame]) -> str:
    """Describe the first row by its ids, its rating, and the rows of its user and its item."""
    row, sides = rows.first_row().row(0, named=True), []
    matches = [(pl.col(side.idx) == row[side.idx]).sum().cast(pl.Int64) for side in SIDES]
    counts = pl.concat(loss.before.map(lambda partition: partition.select(matches))).sum()
    for side in SIDES:
        count = counts[side.idx].item()
        sides.append(f"{side.name} {raw_indexes[side][side.id][row[side.idx]]!r} ({count:,} row{'s' * (count != 1)})")
    return f"the {f'rating {row[RATING]:g}' if RATING in row else 'row'} of {' for '.join(sides)}"
