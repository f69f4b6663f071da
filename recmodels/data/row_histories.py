"""The history that a model may read when it predicts each row of a list dataset."""

from dataclasses import replace

import torch
from torch import Tensor

from recmodels.data.dataset import SPLITS, Dataset
from recmodels.nn.ragged import concat_ranges


class RowHistories:
    """Gives each row of a split the items of its user that cannot give the row away.

    A held-out row gets the earlier splits. A training row gets the training events before it if the task has an order,
    and else the training events with any other item.

    Args:
        dataset: A dataset for a list task.
        split: The split that the rows are in.
        length: The number of latest events to keep. It is lowered to that of the longest history.
    """

    def __init__(self, dataset: Dataset, split: str, length: int) -> None:
        features, rows = dataset.features, dataset.splits[split]
        histories = dataset.histories(SPLITS[: max(1, SPLITS.index(split))])
        self._items, self._targets, self._padding = histories.items, rows.item, features.n_items
        self._length = min(length, int(histories.lengths.max()))
        # Each row reads `_items` from its start to its end, among which it skips this many events with its own item.
        self._starts, self._ends = histories.offsets[rows.user], histories.offsets[rows.user + 1]
        self._n_skipped = torch.zeros_like(rows.item)
        if split == "train" and features.task.has_order:
            # With each row's position for an item, the histories tell where each row lies in them.
            self._ends = replace(rows, item=torch.arange(len(rows))).histories(features).items.argsort()
        elif split == "train":
            _, pair, counts = (rows.user * features.n_items + rows.item).unique(return_inverse=True, return_counts=True)
            self._n_skipped = counts[pair]

    def padded(self, positions: Tensor) -> Tensor:
        """Return the (rows, length) items of the rows in these positions, oldest first and left-padded with n_items."""
        ends, n_skipped = self._ends[positions], self._n_skipped[positions]
        starts = self._starts[positions].maximum(ends - self._length - n_skipped)
        events, row = concat_ranges(starts, ends - starts)
        items = self._items[events]
        is_kept = (items != self._targets[positions][row]) | (n_skipped[row] == 0)
        items, row = items[is_kept], row[is_kept]
        column = self._length - (torch.searchsorted(row, row, right=True) - torch.arange(len(row)))
        padded = torch.full((len(positions), self._length), self._padding)
        padded[row[column >= 0], column[column >= 0]] = items[column >= 0]
        return padded
