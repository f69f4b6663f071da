"""The meta-features that the hybrid stacks. Each is fitted in closed form, and is a dot product for a pair."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.models.hybrid.content import ContentVectors
from recmodels.nn.linear_algebra import SparseMatrix, ridge_by_row, truncated_svd

N_META_FEATURES = 31
# The SVD's components are grouped into bands, which end at these fractions of the rank. The network weights each band.
BAND_ENDS = (1 / 32, 3 / 32, 1 / 4, 1 / 2, 1)
# Low-rank EASE is computed with two L2 penalties, which are the squared singular values at these fractions of the rank.
EASE_PENALTY_POSITIONS = (0.1, 0.4)
# These L2 penalties are for targets of variance 1. They were chosen on the validation rows of ML-1M and part of ML-20M.
BIAS_PENALTY, BIAS_PRIOR_PENALTY, CONTENT_PENALTY, REGRESSION_PENALTY, FACTOR_PENALTY = 3.0, 6.0, 3.0, 5.0, 14.0
COUNT_SMOOTHING = 5.0
ALS_ITERATIONS = 4


@dataclass(frozen=True)
class Factors:
    """A factorization of meta-features. Those of a pair are `(users[user] * items[item]) @ readout`.

    The shapes are (users, width), (items, width) and (width, meta-features).
    """

    users: Tensor
    items: Tensor
    readout: Tensor


def fit_meta_features(targets: SparseMatrix, implicit: SparseMatrix, content: ContentVectors, rank: int) -> Factors:
    """Fit all meta-features.

    Args:
        targets: The (users, items) standardised ratings or labels.
        implicit: The (users, items) implicit feedback, which has an entry for each rating or positive.
        content: The content vectors.
        rank: The rank of the truncated SVDs.
    """
    svds = [_svd_features(implicit, rank, power) for power in (0.5, 0.25)]
    # The first component is left out, because it measures only popularity.
    user_cooccurrence, item_cooccurrence = (normalize(side[:, 1 : 1 + rank // 4]) for side in svds[0][1:])
    blocks = [
        *(factors for factors, _, _ in svds),
        *_implicit_features(implicit, content, item_cooccurrence),
        *_explicit_features(targets, content, user_cooccurrence, item_cooccurrence, rank),
    ]
    return Factors(
        torch.cat([block.users for block in blocks], dim=1),
        torch.cat([block.items for block in blocks], dim=1),
        torch.block_diag(*(block.readout for block in blocks)),
    )


def _svd_features(implicit: SparseMatrix, rank: int, power: float) -> tuple[Factors, Tensor, Tensor]:
    """Reconstruct the degree-normalised matrix from each band of its SVD, and by low-rank EASE.

    Each entry is divided by its user's and its item's count to the given power. The (users, rank) and (items, rank)
    coordinates of the SVD are returned too.
    """
    user_scale, item_scale = ((side.row_sums(side.value) + COUNT_SMOOTHING) ** power for side in (implicit, implicit.T))
    normalised = implicit.with_values(implicit.value / user_scale[implicit.row] / item_scale[implicit.column])
    left, values, right = truncated_svd(normalised, rank)
    position = torch.arange(len(values), device=values.device) / len(values)
    bands = [(start <= position) & (position < end) for start, end in zip((0, *BAND_ENDS), BAND_ENDS, strict=False)]
    squares = values.square()
    ease = [squares / (squares + squares[int(at * len(values))]).clamp(min=1e-20) for at in EASE_PENALTY_POSITIONS]
    readout = torch.stack([*bands, *ease], dim=1)
    factors = Factors(left * values * user_scale[:, None], right * item_scale[:, None], readout)
    return factors, left * values, right * values


def _implicit_features(implicit: SparseMatrix, content: ContentVectors, item_cooccurrence: Tensor) -> Iterator[Factors]:
    """Yield the counts, the item's similarity to the user's history, and the user's to the item's audience."""
    user_counts, item_counts = implicit.row_sums(implicit.value), implicit.T.row_sums(implicit.value)
    yield _one_sided([user_counts.log1p()], [item_counts.log1p()])

    def centred_mean(matrix: SparseMatrix, vectors: Tensor) -> Tensor:
        """Return each row's damped mean of its columns' vectors, minus the mean over all entries."""
        global_mean = matrix.T.row_sums(matrix.value) @ vectors / matrix.value.sum().clamp(min=1)
        return matrix @ (vectors - global_mean) / (matrix.row_sums(matrix.value)[:, None] + COUNT_SMOOTHING)

    yield _dot(centred_mean(implicit, content.items), content.items)
    yield _dot(content.users, centred_mean(implicit.T, content.users))
    yield _dot(normalize(implicit @ item_cooccurrence), item_cooccurrence)
    # These are the mean popularity of the user's items, and the mean activity of the item's users.
    yield _one_sided(
        [centred_mean(implicit, item_counts.log1p()[:, None]).flatten()],
        [centred_mean(implicit.T, user_counts.log1p()[:, None]).flatten()],
    )


def _explicit_features(
    targets: SparseMatrix, content: ContentVectors, user_cooccurrence: Tensor, item_cooccurrence: Tensor, rank: int
) -> Iterator[Factors]:
    """Yield the biases, and the predictions of their residuals by ridge regressions and by ALS."""
    user_counts, item_counts = targets.row_counts(), targets.T.row_counts()
    user_bias = targets.value.new_zeros(len(user_counts))
    for _ in range(ALS_ITERATIONS):
        item_sums = targets.T.row_sums(targets.value - user_bias[targets.row])
        item_bias = item_sums / (item_counts + BIAS_PENALTY)
        user_bias = targets.row_sums(targets.value - item_bias[targets.column]) / (user_counts + BIAS_PENALTY)

    def predict_bias(design: Tensor) -> Tensor:
        gram = design.T @ (design * (item_counts / (item_counts + BIAS_PENALTY))[:, None])
        gram.diagonal().add_(1)
        predicted: Tensor = design @ torch.linalg.solve(gram, design.T @ item_bias)
        return predicted

    # A rare item's bias is shrunk towards that of similar items, and not towards zero.
    items = torch.cat([content.items, item_cooccurrence], dim=1)
    prior, content_prior = predict_bias(items), predict_bias(content.items)
    item_bias = (item_sums + BIAS_PRIOR_PENALTY * prior) / (item_counts + BIAS_PRIOR_PENALTY)
    residuals = targets.with_values(targets.value - user_bias[targets.row] - item_bias[targets.column])
    user_deviation, item_deviation = (
        ((side.row_sums(side.value.square()) + COUNT_SMOOTHING) / (side.row_counts() + COUNT_SMOOTHING)).sqrt()
        for side in (residuals, residuals.T)
    )
    yield _one_sided([user_bias, user_deviation], [item_bias, item_deviation, prior, content_prior])

    # Each user has a ridge regression on the items' vectors, and each item has one on the users' vectors.
    items = torch.cat([items, item_bias[:, None]], dim=1)
    yield _dot(ridge_by_row(residuals, items, REGRESSION_PENALTY), items)
    yield _dot(ridge_by_row(residuals, content.items, CONTENT_PENALTY), content.items)
    users = torch.cat([content.users, user_cooccurrence, user_bias[:, None]], dim=1)
    yield _dot(users, ridge_by_row(residuals.T, users, REGRESSION_PENALTY))

    # The residuals are also factorized by alternating least squares (ALS).
    items = torch.randn(len(item_counts), max(1, rank // 8)).to(items) / 10
    for _ in range(ALS_ITERATIONS):
        users = ridge_by_row(residuals, items, FACTOR_PENALTY)
        items = ridge_by_row(residuals.T, users, FACTOR_PENALTY)
    yield _dot(users, items)


def _dot(users: Tensor, items: Tensor) -> Factors:
    """Build one meta-feature, which is the dot product of (users, width) and (items, width) vectors."""
    return Factors(users, items, users.new_ones(users.shape[1], 1))


def _one_sided(user_features: list[Tensor], item_features: list[Tensor]) -> Factors:
    """Build meta-features that depend on one side alone, from (users,) and (items,) tensors."""
    users = torch.stack([*user_features, *[torch.ones_like(user_features[0])] * len(item_features)], dim=1)
    items = torch.stack([*[torch.ones_like(item_features[0])] * len(user_features), *item_features], dim=1)
    return Factors(users, items, torch.eye(users.shape[1], device=users.device))
