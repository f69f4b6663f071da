"""Finding the items of a history that contribute most to the scores of a list."""

import pyarrow as pa
import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.models.history_based import LinearRecommender
from recmodels.models.hybrid.model import Hybrid
from recmodels.recommender import Recommender
from recmodels.serving.ranking import score_blocks

MAX_REASONS = 3
REASON_TYPE = pa.struct({"item_id": pa.string(), "title": pa.string(), "contribution": pa.float32()})
# A longer history is first left out in this many parts, and then the items of the best parts one by one.
MAX_ITEMS_LEFT_OUT = 500
# The copies of a history that are scored at once have about this many events in all.
EVENTS_PER_BLOCK = 1 << 18
# A smaller share of a score is no contribution, since rounding differs by that much between batches.
ROUNDING = 1e-5


def find_reasons(recommender: Recommender, history: Histories, listed: Tensor, items: pa.Table) -> pa.Array:
    """Return the items of a history that contribute most to each listed item, if they contribute at all.

    Args:
        recommender: A fitted model.
        history: One history.
        listed: The (listed,) indexes of the items to explain.
        items: The `item_id` and `title` of every item.

    Returns:
        For each listed item, a list of `item_id`, `title` and `contribution`, from the largest down.
    """
    sources, amounts = contributions(recommender, history, listed)
    amounts, order = (part[:MAX_REASONS].T for part in amounts.sort(dim=0, descending=True, stable=True))
    is_reason = amounts > 0
    rows = items.take(sources[order[is_reason]].numpy())
    columns = [rows["item_id"].combine_chunks(), rows["title"].combine_chunks(), amounts[is_reason].numpy()]
    reasons = pa.StructArray.from_arrays(columns, [field.name for field in REASON_TYPE]).cast(REASON_TYPE)
    return pa.ListArray.from_arrays([0, *is_reason.sum(dim=1).cumsum(0).tolist()], reasons)


def contributions(recommender: Recommender, history: Histories, listed: Tensor) -> tuple[Tensor, Tensor]:
    """Return (sources,) distinct items of one history, and their (sources, listed) contributions to some scores.

    A linear model's contributions add up to its scores. Any other's are what a score loses without each item.
    """
    if isinstance(recommender, Hybrid):
        return recommender.contributions(int(history.users[0]), listed)
    if not (recommender.uses_histories and recommender.scores_unknown_users):
        raise ModelError(
            "This model's scores cannot be traced to the items of a history.\n"
            "Train hybrid, ease or another model that reads histories, or gmcf with train.cross=bi, "
            "or leave out --explain."
        )
    sources = history.items.unique()
    if not len(sources) or not len(listed):
        return sources, torch.zeros(len(sources), len(listed))
    if isinstance(recommender, LinearRecommender):
        return sources, recommender.contributions(history, listed).cpu()

    part_of_item = torch.full((recommender.features.n_items,), -1)
    if len(sources) > MAX_ITEMS_LEFT_OUT:
        part_of_item[sources] = torch.arange(len(sources)) * MAX_ITEMS_LEFT_OUT // len(sources)
        losses = _losses(recommender, history, listed, part_of_item[history.items])
        # The best part for each listed item comes first, then the second best for each, and so on.
        best_rank = losses.argsort(dim=0, descending=True, stable=True).argsort(dim=0).amin(dim=1)
        sources = sources[best_rank[part_of_item[sources]].argsort(stable=True)[:MAX_ITEMS_LEFT_OUT]]
    part_of_item.fill_(-1)[sources] = torch.arange(len(sources))
    return sources, _losses(recommender, history, listed, part_of_item[history.items])


def _losses(recommender: Recommender, history: Histories, listed: Tensor, part_of_event: Tensor) -> Tensor:
    """Score a history without each of its parts, and return the (parts, listed) fall of the listed items' scores.

    `part_of_event` is (events,). It counts from 0, and is -1 for an event that always stays.
    """

    def score(histories: Histories) -> Tensor:
        blocks = score_blocks(recommender, histories, torch.arange(len(histories)), "explaining")
        return torch.cat([scores[:, listed] for _, scores in blocks])

    whole, without = score(history), []
    for parts in torch.arange(int(part_of_event.max()) + 1).split(max(1, EVENTS_PER_BLOCK // len(history.items))):
        copies = history.select(torch.zeros_like(parts))
        without.append(score(copies.filter((part_of_event != parts[:, None]).flatten())))
    losses = whole - torch.cat(without)
    return losses.where(losses.abs() > ROUNDING * whole.abs(), 0)
