"""Orders of rows in which a batch has few distinct users and items. Most of GMCF's work is done once for each."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# A user or item has at most about this many rows in a batch, or else its usual share. More would add to the gradient's
# noise, and leave the embeddings of popular items with too few steps.
ROWS_PER_BATCH = 6
# With fewer batches than this, an epoch takes seconds, and its groups would be few and coarse.
MIN_BATCHES = 100


def group_batches(batches: Sequence[Tensor], user: Tensor, item: Tensor) -> Sequence[Tensor]:
    """Deal an epoch's rows out again, so that each batch joins a random group of users with a random group of items.

    Args:
        batches: The positions of the shuffled rows, in batches of which only the last may be short.
        user: The (rows,) user of each position.
        item: The (rows,) item of each position.

    Returns:
        As many batches of the same sizes, which together hold the same positions.
    """
    if len(batches) < MIN_BATCHES:
        return batches
    positions, n_groups = torch.cat(list(batches)), math.isqrt(len(batches))
    user_group, item_group = (_draw_groups(index[positions], n_groups, len(batches)) for index in (user, item))
    # The rows of the last batch stay as they were shuffled.
    block = (item_group * n_groups + user_group)[: -len(batches[-1])]
    grouped = positions[block.argsort(stable=True)].split(len(batches[0]))
    return [*(grouped[number] for number in torch.randperm(len(grouped)).tolist()), batches[-1]]


def grouped_order(user: Tensor, item: Tensor, batch_size: int) -> Tensor:
    """Return an order in which to score (pairs,) users and items. It draws no random numbers."""
    n_groups = max(1, math.isqrt(len(user) // batch_size))
    return (((item.long() % n_groups) << 32) | user).argsort(stable=True)


def _draw_groups(index: Tensor, n_groups: int, n_batches: int) -> Tensor:
    """Put the (rows,) users or items into random groups. One with many rows is spread over several."""
    counts = torch.bincount(index)
    spread = (counts * n_groups / (n_batches * ROWS_PER_BATCH)).ceil().clamp(max=n_groups)
    first = torch.randint(n_groups, counts.shape)
    return (first[index] + (torch.rand(len(index)) * spread[index]).long()) % n_groups
