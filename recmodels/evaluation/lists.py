"""Metrics of the lists that a model makes from the whole catalogue."""

import torch

from recmodels.data.histories import Histories
from recmodels.recommender import Recommender
from recmodels.serving.ranking import score_blocks, top_k


def measure_lists(recommender: Recommender, histories: Histories, held_out: Histories) -> dict[str, float]:
    """Return the mean recall and NDCG over the users who have a held-out item. Both arguments hold every user."""
    n_items, users = recommender.features.n_items, held_out.lengths.nonzero().flatten()
    discounts = 1 / torch.arange(2, 22, dtype=torch.float64).log2()
    totals = {f"{name}@{k}": 0.0 for k in (10, 20) for name in ("recall", "ndcg")}
    for block, scores in score_blocks(recommender, histories, users, "ranking the catalogue"):
        ranking, relevant = top_k(scores, 20, histories.select(block).to_dense(n_items)), held_out.select(block)
        is_hit = relevant.to_dense(n_items)[ranking.row, ranking.item]
        for k in (10, 20):
            counted = is_hit & (ranking.rank < k)
            n_relevant = relevant.lengths[ranking.row[counted]]
            ideal = discounts.cumsum(0)[n_relevant.clamp(max=k) - 1]
            totals[f"recall@{k}"] += float((1 / n_relevant).sum())
            totals[f"ndcg@{k}"] += float((discounts[ranking.rank[counted]] / ideal).sum())
    return {name: total / len(users) for name, total in totals.items()}
