"""Warn when the filter leaves few of the rows. The audit repeats the warning from the manifest."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from pipeline.config.schema import ITEM_IDX, RATING, SIDES, USER_IDX, Side

# The least share of the rows that may be left without a warning. On five stars, a usual threshold leaves about half.
MIN_KEPT, MIN_POSITIVES = 1 / 2, 1 / 3


@dataclass(frozen=True)
class Loss:
    """Holds the rows before and after the step that one setting turns on."""

    setting: str
    before: pl.DataFrame
    after: pl.DataFrame

    @property
    def count(self) -> int:
        """Return the number of rows that the step dropped."""
        return self.before.height - self.after.height


class Losses:
    """Counts what each setting drops, and keeps the rows of the step that drops the most, for examples."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._largest: Loss | None = None
        self._share_kept = self._share_positive = 1.0

    def add(self, loss: Loss) -> None:
        """Record a step."""
        if loss.setting == "labels.threshold":
            self._share_positive = loss.after.height / loss.before.height
        else:
            self._share_kept *= loss.after.height / loss.before.height
        if loss.count:
            self._counts[loss.setting] = loss.count
        if loss.count > (self._largest.count if self._largest else 0):
            self._largest = loss

    def warnings(self, n_kept: int, raw_indexes: Mapping[Side, pl.DataFrame]) -> list[str]:
        """Return the warning if the loss is large, with a row that was dropped and one that was not."""
        n_dropped, loss = sum(self._counts.values()), self._largest
        if loss is None or (self._share_kept >= MIN_KEPT and self._share_positive >= MIN_POSITIVES):
            return []
        keys = [name for name in (USER_IDX, ITEM_IDX, RATING) if name in loss.before.columns]
        dropped = loss.before.join(loss.after, on=keys, how="anti", maintain_order="left")
        lost, kept = (_describe_first(rows, loss, raw_indexes) for rows in (dropped, loss.after))
        by_setting = ", ".join(f"{count:,} by {setting}" for setting, count in self._counts.items())
        return [
            f"The filter left out {n_dropped:,} of {n_dropped + n_kept:,} rows: {by_setting}. For example, "
            f"{loss.setting} left out {lost}, and kept {kept}.\nIf that is more than was meant, relax {loss.setting}."
        ]


def _describe_first(rows: pl.DataFrame, loss: Loss, raw_indexes: Mapping[Side, pl.DataFrame]) -> str:
    """Describe the first row by its ids, its rating, and the rows of its user and its item."""
    row, sides = rows.row(0, named=True), []
    for side in SIDES:
        count = (loss.before[side.idx] == row[side.idx]).sum()
        sides.append(f"{side.name} {raw_indexes[side][side.id][row[side.idx]]!r} ({count:,} row{'s' * (count != 1)})")
    return f"the {f'rating {row[RATING]:g}' if RATING in row else 'row'} of {' for '.join(sides)}"
