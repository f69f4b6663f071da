"""The cold-item probe, which measures how well an item's vector tells who will choose the item.

A ridge regression from vectors to users is learned on some items, and ranks other items for each user.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.evaluation.metrics import Array
from recmodels.evaluation.probe_folds import Fold
from recmodels.evaluation.probe_names import CUTOFF, METRICS, NDCG, RECALL, TOGETHER
from recmodels.evaluation.significance import two_way_interval
from recmodels.nn.linear_algebra import SparseMatrix, ignoring_sparse_warnings
from recmodels.progress import track
from recmodels.serving.ranking import top_k

# A penalty is a multiple of the mean of the Gram matrix's diagonal, so it does not depend on the vectors' scale.
PENALTIES = tuple(10 ** (step / 2) for step in range(-5, 9))
# In the blend, each further kind's scores get one of these weights beside the best kind's.
BLEND_WEIGHTS = (0.0, 0.125, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class ProbeResult:
    """Where each kind of vector has ranked the reported pairs."""

    # The (pairs,) users and items.
    users: Array
    items: Array
    # The (pairs,) share of each pair in its list. Those of one list sum to 1.
    weights: Array
    # By kind and metric, (pairs,) values whose weighted mean is the metric's mean over lists.
    values: Mapping[str, Mapping[str, Array]]
    penalties: Mapping[str, float]

    @classmethod
    def of_folds(
        cls, folds: list[Fold], values: Mapping[str, list[dict[str, Array]]], penalties: Mapping[str, float]
    ) -> Self:
        """Join the folds. `values` has, by kind, what `metrics_by_pair` returned for each of them."""
        return cls(
            users=np.concatenate([fold.wanted.users[fold.wanted.rows] for fold in folds]),
            items=np.concatenate([fold.cold_items[fold.wanted.items] for fold in folds]),
            weights=np.concatenate([_pair_weights(fold) for fold in folds]),
            values={
                kind: {metric: np.concatenate([part[metric] for part in parts]) for metric in METRICS}
                for kind, parts in values.items()
            },
            penalties=penalties,
        )

    def estimate(self, kind: str, metric: str, baseline: str | None = None) -> dict[str, float]:
        """Return a metric's mean and its 95% interval, or those of its paired difference from a baseline's."""
        values = self.values[kind][metric] - (self.values[baseline][metric] if baseline else 0)
        low, high = two_way_interval(values, self.weights, self.users, self.items)
        if not baseline:
            low, high = max(low, 0.0), min(high, 1.0)
        return {"mean": float(np.average(values, weights=self.weights)), "low": low, "high": high}


class Ridge:
    """The ridge regression, with an intercept, from the vectors of a fold's learned items to who chose them.

    Args:
        vectors: An (items, dimension) tensor, either dense or sparse in coordinate form.
        fold: The items to learn and to score, and the users.
    """

    def __init__(self, vectors: Tensor, fold: Fold) -> None:
        # The mean is subtracted after the products, which keeps a sparse matrix sparse but needs double precision.
        learned = vectors.index_select(0, fold.learned_items).double()
        mean = learned.sum(dim=0).to_dense() / len(learned)
        ones = torch.ones(len(fold.learned.items), dtype=torch.float64)
        chosen = SparseMatrix(fold.learned.rows, fold.learned.items, ones, (len(fold.learned), len(learned))).to_coo()
        with ignoring_sparse_warnings():
            gram = (learned.T @ learned).to_dense().addr_(mean, mean, alpha=-len(learned))
            moments = (chosen @ learned).to_dense().addr_(fold.learned.lengths.double(), mean, alpha=-1)
        # The second term covers vectors that are all the same, whose variance is rounding noise.
        unit = float(gram.diagonal().mean() + 1e-10 * len(learned) * mean.square().mean()) or 1.0
        self._gram, self._moments = gram.div_(unit).float(), moments.div_(unit).float()
        self._cold = vectors.index_select(0, fold.cold_items)

    def scores(self, penalty: float) -> Tensor:
        """Return the (users, cold items) predictions. Each user's are standardised, so that kinds can be blended."""
        gram = self._gram.clone()
        gram.diagonal().add_(penalty)
        coefficients = torch.cholesky_solve(self._moments.T, torch.linalg.cholesky(gram))
        scores = (self._cold @ coefficients.contiguous()).T.contiguous()
        return normalize(scores.sub_(scores.mean(dim=1, keepdim=True)), out=scores)


def probe_vectors(vectors: Mapping[str, Tensor], tuning: Fold, folds: list[Fold], combined: list[str]) -> ProbeResult:
    """Measure each kind of vector, and a blend of some of them.

    Args:
        vectors: Each kind's (items, dimension) tensor, either dense or sparse in coordinate form.
        tuning: The fold on which each kind's penalty and its weight in the blend are chosen.
        folds: The folds that are reported.
        combined: The kinds whose scores are blended into the kind TOGETHER.
    """
    penalties, tuning_scores = {}, {}
    for kind in track(list(vectors), "choosing penalties", "kinds of vectors"):
        penalties[kind], tuning_scores[kind] = _choose_penalty(Ridge(vectors[kind], tuning), tuning)
    blend = _choose_blend({kind: tuning_scores[kind] for kind in combined}, tuning)
    del tuning_scores

    values: dict[str, list[dict[str, Array]]] = {kind: [] for kind in (*vectors, TOGETHER)}
    for fold in track(folds, "ranking cold items", "folds"):
        together = torch.zeros(len(fold.wanted), len(fold.cold_items))
        for kind, matrix in vectors.items():
            scores = Ridge(matrix, fold).scores(penalties[kind])
            values[kind].append(metrics_by_pair(scores, fold))
            together.add_(scores, alpha=blend.get(kind, 0))
        values[TOGETHER].append(metrics_by_pair(together, fold))
    return ProbeResult.of_folds(folds, values, penalties)


def metrics_by_pair(scores: Tensor, fold: Fold) -> dict[str, Array]:
    """Rank by (users, cold items) scores, and return (pairs,) values whose mean over a list is that list's metric."""
    wanted = fold.wanted
    ranking = top_k(scores, CUTOFF, fold.seen, last_among_ties=wanted)
    ranks = torch.full(scores.shape, CUTOFF, dtype=torch.int8)
    ranks[ranking.row, ranking.item] = ranking.rank.to(torch.int8)
    rank, n_wanted = ranks[wanted.rows, wanted.items].numpy(), wanted.lengths[wanted.rows].numpy()
    discounts = np.append(1 / np.log2(np.arange(CUTOFF) + 2), 0)
    ideal = discounts.cumsum()[np.minimum(n_wanted, CUTOFF) - 1]
    return {NDCG: discounts[rank] * n_wanted / ideal, RECALL: (rank < CUTOFF).astype(np.float64)}


def _pair_weights(fold: Fold) -> Array:
    return (1 / fold.wanted.lengths.double())[fold.wanted.rows].numpy()


def _ndcg(scores: Tensor, fold: Fold) -> float:
    return float(metrics_by_pair(scores, fold)[NDCG] @ _pair_weights(fold)) / len(scores)


def _choose_penalty(ridge: Ridge, fold: Fold) -> tuple[float, Tensor]:
    """Return the penalty with the best NDCG on a fold, and its (users, cold items) scores."""
    scores = cache(lambda step: ridge.scores(PENALTIES[step]))
    ndcg = cache(lambda step: _ndcg(scores(step), fold))
    # Walking uphill from the middle takes a quarter of the fits that trying every penalty would.
    step, last = len(PENALTIES) // 2, len(PENALTIES) - 1
    while (best := max(step, max(step - 1, 0), min(step + 1, last), key=ndcg)) != step:
        step = best
    return PENALTIES[step], scores(step)


def _choose_blend(scores: Mapping[str, Tensor], fold: Fold) -> dict[str, float]:
    """Start from the best kind's (users, cold items) scores, and add each other's with the weight that helps most."""
    best, *others = sorted(scores, key=lambda kind: -_ndcg(scores[kind], fold))
    weights, blended = {best: 1.0}, scores[best].clone()
    for kind in others:
        ndcg = [_ndcg(blended.add(scores[kind], alpha=weight), fold) for weight in BLEND_WEIGHTS]
        weights[kind] = BLEND_WEIGHTS[int(np.argmax(ndcg))]
        blended.add_(scores[kind], alpha=weights[kind])
    return weights
