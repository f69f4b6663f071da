"""The predictors that the hybrid combines. Each is fitted in closed form, and scores a pair by a dot product."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.models.hybrid.content import Descriptions
from recmodels.nn.linear_algebra import SparseMatrix, ridge_by_row, truncated_svd

N_SIGNALS = 31
# Each band of directions ends at this share of them. The network learns how much each one counts.
BAND_ENDS = (1 / 32, 3 / 32, 1 / 4, 1 / 2, 1)
# EASE's penalty is the squared singular value at each of these shares.
EASE_KNEES = (0.1, 0.4)
# In rows, on targets of variance 1. Chosen on the validation rows of ML-1M and of a slice of ML-20M.
BIAS_PENALTY, DESCRIBED_BIAS_PENALTY, CONTENT_PENALTY, TASTE_PENALTY, FACTOR_PENALTY = 3.0, 6.0, 3.0, 5.0, 14.0
COUNT_SMOOTHING = 5.0
ALTERNATIONS = 4


@dataclass(frozen=True)
class Factors:
    """The signals of a pair are `(users[user] * items[item]) @ readout`."""

    users: Tensor
    items: Tensor
    readout: Tensor


def fit_signals(targets: SparseMatrix, present: SparseMatrix, described: Descriptions, rank: int) -> Factors:
    """Both matrices are users by items. `targets` is standardised, and `present` has what each user chose."""
    spectra = [_spectrum(present, rank, power) for power in (0.5, 0.25)]
    # The first direction is only popularity.
    user_cooccurrence, item_cooccurrence = (normalize(side[:, 1 : 1 + rank // 4]) for side in spectra[0][1:])
    blocks = [
        *(factors for factors, _, _ in spectra),
        *_from_presence(present, described, item_cooccurrence),
        *_from_targets(targets, described, user_cooccurrence, item_cooccurrence, rank),
    ]
    return Factors(
        torch.cat([block.users for block in blocks], dim=1),
        torch.cat([block.items for block in blocks], dim=1),
        torch.block_diag(*(block.readout for block in blocks)),
    )


def _spectrum(present: SparseMatrix, rank: int, power: float) -> tuple[Factors, Tensor, Tensor]:
    """The matrix, with counts to this power divided out, rebuilt from bands of its directions and as EASE would.

    Also each user's and each item's coordinates along the directions.
    """
    by_user, by_item = ((side.row_sums(side.value) + COUNT_SMOOTHING) ** power for side in (present, present.T))
    levelled = present.with_values(present.value / by_user[present.row] / by_item[present.column])
    left, values, right = truncated_svd(levelled, rank)
    share = torch.arange(len(values), device=values.device) / len(values)
    bands = [(start <= share) & (share < end) for start, end in zip((0, *BAND_ENDS), BAND_ENDS, strict=False)]
    squares = values.square()
    ease = [squares / (squares + squares[int(knee * len(values))]).clamp(min=1e-20) for knee in EASE_KNEES]
    readout = torch.stack([*bands, *ease], dim=1)
    return Factors(left * values * by_user[:, None], right * by_item[:, None], readout), left * values, right * values


def _from_presence(present: SparseMatrix, described: Descriptions, item_cooccurrence: Tensor) -> Iterator[Factors]:
    """Counts, and how like the item is to the user's history and the user to the item's audience."""
    user_counts, item_counts = present.row_sums(present.value), present.T.row_sums(present.value)
    yield _side_by_side([user_counts.log1p()], [item_counts.log1p()])

    def unusual_mean(matrix: SparseMatrix, vectors: Tensor) -> Tensor:
        usual = matrix.T.row_sums(matrix.value) @ vectors / matrix.value.sum().clamp(min=1)
        return matrix.times(vectors - usual) / (matrix.row_sums(matrix.value)[:, None] + COUNT_SMOOTHING)

    yield _dot(unusual_mean(present, described.items), described.items)
    yield _dot(described.users, unusual_mean(present.T, described.users))
    yield _dot(normalize(present.times(item_cooccurrence)), item_cooccurrence)
    # Whether the user seeks out rare items, and whether the item is one that only keen users find.
    yield _side_by_side(
        [unusual_mean(present, item_counts.log1p()[:, None]).flatten()],
        [unusual_mean(present.T, user_counts.log1p()[:, None]).flatten()],
    )


def _from_targets(
    targets: SparseMatrix, described: Descriptions, user_cooccurrence: Tensor, item_cooccurrence: Tensor, rank: int
) -> Iterator[Factors]:
    user_counts, item_counts = targets.row_counts(), targets.T.row_counts()
    user_bias = targets.value.new_zeros(len(user_counts))
    for _ in range(ALTERNATIONS):
        item_sums = targets.T.row_sums(targets.value - user_bias[targets.row])
        item_bias = item_sums / (item_counts + BIAS_PENALTY)
        user_bias = targets.row_sums(targets.value - item_bias[targets.column]) / (user_counts + BIAS_PENALTY)

    def expected_bias(design: Tensor) -> Tensor:
        gram = design.T @ (design * (item_counts / (item_counts + BIAS_PENALTY))[:, None])
        gram.diagonal().add_(1)
        expected: Tensor = design @ torch.linalg.solve(gram, design.T @ item_bias)
        return expected

    # A rare item's bias is pulled towards that of items like it, and not towards zero.
    items = torch.cat([described.items, item_cooccurrence], dim=1)
    prior, cold_prior = expected_bias(items), expected_bias(described.items)
    item_bias = (item_sums + DESCRIBED_BIAS_PENALTY * prior) / (item_counts + DESCRIBED_BIAS_PENALTY)
    residuals = targets.with_values(targets.value - user_bias[targets.row] - item_bias[targets.column])
    user_spread, item_spread = (
        ((side.row_sums(side.value.square()) + COUNT_SMOOTHING) / (side.row_counts() + COUNT_SMOOTHING)).sqrt()
        for side in (residuals, residuals.T)
    )
    yield _side_by_side([user_bias, user_spread], [item_bias, item_spread, prior, cold_prior])

    # Each user's own regression on what the items are like, and each item's on what the users are like.
    items = torch.cat([items, item_bias[:, None]], dim=1)
    yield _dot(ridge_by_row(residuals, items, TASTE_PENALTY), items)
    yield _dot(ridge_by_row(residuals, described.items, CONTENT_PENALTY), described.items)
    users = torch.cat([described.users, user_cooccurrence, user_bias[:, None]], dim=1)
    yield _dot(users, ridge_by_row(residuals.T, users, TASTE_PENALTY))

    items = torch.randn(len(item_counts), max(1, rank // 8)).to(items) / 10
    for _ in range(ALTERNATIONS):
        users = ridge_by_row(residuals, items, FACTOR_PENALTY)
        items = ridge_by_row(residuals.T, users, FACTOR_PENALTY)
    yield _dot(users, items)


def _dot(users: Tensor, items: Tensor) -> Factors:
    return Factors(users, items, users.new_ones(users.shape[1], 1))


def _side_by_side(of_users: list[Tensor], of_items: list[Tensor]) -> Factors:
    """Signals that depend on one side alone."""
    users = torch.stack([*of_users, *[torch.ones_like(of_users[0])] * len(of_items)], dim=1)
    items = torch.stack([*[torch.ones_like(of_items[0])] * len(of_users), *of_items], dim=1)
    return Factors(users, items, torch.eye(users.shape[1], device=users.device))
