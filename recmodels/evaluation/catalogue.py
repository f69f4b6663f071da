"""A closer look at the test rows: warm and cold ones apart, and against the whole catalogue."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.dataset import Dataset, Interactions
from recmodels.evaluation import metrics
from recmodels.models.neural import NeuralRecommender
from recmodels.progress import track

CUTOFFS = (10, 20)
# A large catalogue is ranked for fewer users, or that would take far longer than training.
MOST_CATALOGUE_SCORES = 20_000_000

Figures = dict[str, float]


def warm_and_cold(dataset: Dataset, scores: NDArray[np.float64]) -> dict[str, Figures]:
    """A test row is cold if its user or its item has no observed training row. Undefined figures are left out."""
    train, test = dataset.splits["train"], dataset.splits["test"]
    observed = ~train.sampled
    warm = (torch.isin(test.user, train.user[observed]) & torch.isin(test.item, train.item[observed])).numpy()

    def figures(part: NDArray[np.bool_]) -> Figures:
        found = metrics.overall(dataset.features.task, test.user.numpy()[part], test.target.numpy()[part], scores[part])
        return {"rows": int(part.sum()), **{name: value for name, value in found.items() if not math.isnan(value)}}

    return {name: figures(part) for name, part in (("warm", warm), ("cold", ~warm)) if part.any()}


def over_catalogue(model: NeuralRecommender, dataset: Dataset, most_users: int, seed: int) -> dict[str, Figures]:
    """Recall and NDCG of a sample of users' liked test items among all items, if there is anyone to ask."""
    n_items, splits = dataset.features.n_items, dataset.splits
    is_labels = dataset.features.task == "labels"

    def pairs(rows: Interactions, above: float) -> Tensor:
        distinct: Tensor = (rows.user * n_items + rows.item)[rows.target > above].unique()
        return distinct

    known = torch.cat([pairs(splits[name], 0 if is_labels else -math.inf) for name in ("train", "valid")]).unique()
    liked = pairs(splits["test"], 0 if is_labels else dataset.features.target_mean)
    liked = liked[~torch.isin(liked, known)]
    candidates = (liked // n_items).unique().numpy()
    count = min(most_users, len(candidates), max(1, MOST_CATALOGUE_SCORES // n_items))
    if not count:
        return {}

    def mask(sorted_pairs: Tensor, user: int) -> Tensor:
        start, end = torch.searchsorted(sorted_pairs, torch.tensor([user, user + 1]) * n_items)
        return torch.zeros(n_items, dtype=torch.bool).index_fill_(0, sorted_pairs[start:end] % n_items, True)

    parts = []
    sample = np.random.default_rng(seed).choice(candidates, count, replace=False)
    for users in track(torch.tensor(sample).split(16), "ranking the catalogue"):
        for user, scores in zip(users.tolist(), model.over_all_items(users), strict=True):
            unknown = ~mask(known, user)
            scores, gains = scores[unknown], mask(liked, user)[unknown]
            # The other items cannot change any figure.
            counts = gains | (scores >= scores.topk(min(max(CUTOFFS), len(scores))).values[-1])
            parts.append((np.full(int(counts.sum()), user), gains[counts].numpy(), scores[counts].numpy()))
    who, is_liked, scored = (np.concatenate(column) for column in zip(*parts, strict=True))
    measures = {"recall": metrics.recall, "ndcg": metrics.ndcg}
    figures = {
        f"{name}@{k}": measure(who, is_liked, scored, k).mean for name, measure in measures.items() for k in CUTOFFS
    }
    return {"catalogue": {"users": count, **figures}}
