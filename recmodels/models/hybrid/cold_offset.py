"""The offset that puts the scores of items without training rows on the same scale as the others.

The stacking network learns about cold items from warm ones whose rows are held out. Those still have all the tags and
text that they gathered over time, while a really new item has few, and so is taken for one that nobody likes.
"""

import torch
from torch import Tensor

from recmodels.tasks.losses import Loss

# The prior of no offset has the weight of this many items and of this many rows. These are about the variances of an
# item's and of a row's error, over that of the offset.
PRIOR_ITEMS, PRIOR_ROWS = 4, 30


@torch.enable_grad()
def estimate_cold_offset(loss: Loss, scores: Tensor, targets: Tensor, items: Tensor, is_cold: Tensor) -> float:
    """Return what to add to cold items' scores so that their mean residual is that of the warm items.

    Every tensor is (validation rows,). For labels, a residual is the Newton step at even odds, which never overshoots.
    """
    if not is_cold.any():
        return 0.0
    scores = scores.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss.function(scores, targets), scores)
    residuals = -gradient * len(scores) / loss.curvature
    cold, warm = residuals[is_cold], residuals[~is_cold]
    excess = cold - warm.sum() / (len(warm) + PRIOR_ROWS)
    # The rows of an item share its error, so one popular item is weak evidence however many rows it has.
    rows_per_item = torch.bincount(items[is_cold]).square().sum() / len(cold)
    return float(excess.sum() / (len(cold) + PRIOR_ITEMS * rows_per_item + PRIOR_ROWS))
