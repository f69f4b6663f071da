"""The history that a model may read when it predicts each row of a list dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from recmodels.data.dataset import SPLITS, Dataset
from recmodels.data.histories import Histories
from recmodels.nn.ragged import concat_ranges

# A row reads the events from its start to its end, among which it skips this many with its own item.
SPAN_COLUMNS = ("start", "end", "n_skipped")


def find_row_histories(dataset: Dataset, split: str) -> tuple[Histories, dict[str, Tensor]]:
    """Find, for each row of a split, the events of its user that cannot give the row away.

    A held-out row gets the earlier splits. A training row gets the training events before it if the task has an order,
    and else the training events with any other item.

    Returns:
        Every user's events, and the (rows,) SPAN_COLUMNS that say which of them each row reads.
    """
    features, rows = dataset.features, dataset.splits[split]
    histories = dataset.histories(SPLITS[: max(1, SPLITS.index(split))])
    starts, ends = histories.offsets[rows.user], histories.offsets[rows.user + 1]
    n_skipped = torch.zeros_like(rows.item)
    if split == "train" and features.task.has_order:
        # With each row's position for an item, the histories tell where each row lies in them.
        ends = replace(rows, item=torch.arange(len(rows))).histories(features).items.argsort()
    elif split == "train":
        _, pair, counts = (rows.user * features.n_items + rows.item).unique(return_inverse=True, return_counts=True)
        n_skipped = counts[pair]
    return histories, dict(zip(SPAN_COLUMNS, (starts, ends, n_skipped), strict=True))


@dataclass(frozen=True)
class RowHistories:
    """Turns the spans of `find_row_histories` into padded histories."""

    # The (events,) items that the spans point into.
    items: Tensor
    # The number of latest events to keep.
    length: int
    padding: int

    def add_to(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Replace a batch's SPAN_COLUMNS by `history`: the (rows, length) items, oldest first and left-padded."""
        starts, ends, n_skipped = (batch[name] for name in SPAN_COLUMNS)
        starts = starts.maximum(ends - self.length - n_skipped)
        events, row = concat_ranges(starts, ends - starts)
        items = self.items[events].long()
        is_kept = (items != batch["item_idx"][row]) | (n_skipped[row] == 0)
        items, row = items[is_kept], row[is_kept]
        column = self.length - (torch.searchsorted(row, row, right=True) - torch.arange(len(row)))
        padded = torch.full((len(starts), self.length), self.padding)
        padded[row[column >= 0], column[column >= 0]] = items[column >= 0]
        return {name: values for name, values in batch.items() if name not in SPAN_COLUMNS} | {"history": padded}
