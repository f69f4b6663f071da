"""What the validation rows say of the items that have no training rows."""

import torch

from recmodels.data.dataset import Interactions

# A split was made by items if at least this share of the validation rows is of items without training rows.
MIN_COLD_SHARE = 0.9


def holds_out_items(train: Interactions, valid: Interactions) -> bool:
    """Tell whether the split was made by items, so that the validation rows' items have no training rows."""
    return bool((~torch.isin(valid.item, train.item)).float().mean() >= MIN_COLD_SHARE)


def cold_item_weight(train: Interactions, valid: Interactions | None, n_items: int) -> float:
    """Estimate how often an item without training rows is chosen, as a multiple of how often the average other is.

    It is low where such items are dead stock, and high where they are new arrivals.
    """
    # A split by items makes ordinary items cold, and its validation rows cannot compare them with the others.
    if not valid or holds_out_items(train, valid):
        return 1.0
    is_warm = torch.bincount(train.item, minlength=n_items) > 0
    n_warm, n_warm_rows = int(is_warm.sum()), int(is_warm[valid.item].sum())
    rows_per_warm_item = n_warm_rows / n_warm
    # One average item is counted among the cold ones, so that the estimate is never 0 and tends to 1 without evidence.
    return ((len(valid) - n_warm_rows) / rows_per_warm_item + 1) / (n_items - n_warm + 1)
