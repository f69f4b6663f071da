"""The meta-features that the hybrid stacks. Each is fitted without gradients, and is a dot product for a pair."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recmodels.models.hybrid.bpmf import affordable_sweeps, fit_bpmf
from recmodels.models.hybrid.content import ContentVectors
from recmodels.models.hybrid.factors import Factors
from recmodels.models.hybrid.item_maps import ItemMap, Lift, RbfFeatures
from recmodels.nn.linear_algebra import SparseMatrix, ridge_by_row, truncated_svd
from recmodels.nn.ragged import gather

N_META_FEATURES = 36
# There are two SVDs, for which an entry is divided by its user's and its item's count to these powers.
SVD_POWERS = (0.5, 0.25)
# The SVD's components are grouped into bands, which end at these fractions of the rank. The network weights each band.
BAND_ENDS = (1 / 32, 3 / 32, 1 / 4, 1 / 2, 1)
# Low-rank EASE is computed with two L2 penalties, which are the squared singular values at these fractions of the rank.
EASE_PENALTY_POSITIONS = (0.1, 0.4)
# These L2 penalties are for targets of variance 1. They were chosen on the validation rows of ML-1M and part of ML-20M.
BIAS_PENALTY, BIAS_PRIOR_PENALTY, CONTENT_PENALTY, REGRESSION_PENALTY, KERNEL_PENALTY = 3.0, 6.0, 3.0, 5.0, 2.0
COUNT_SMOOTHING = 5.0
BIAS_ITERATIONS = 4


class Block(NamedTuple):
    """Some meta-features, and the map to the factors of an item without rows. If there is none, those are zero."""

    factors: Factors
    item_map: ItemMap | None = None


def fit_meta_features(
    targets: SparseMatrix, implicit: SparseMatrix, content: ContentVectors, rank: int, sampling_effort: int = 1
) -> tuple[Factors, list[ItemMap]]:
    """Fit all meta-features.

    Args:
        targets: The (users, items) standardised ratings or labels.
        implicit: The (users, items) implicit feedback, which has an entry for each rating or positive.
        content: The content vectors.
        rank: The rank of the truncated SVDs. The other predictors' sizes are in proportion to it.
        sampling_effort: What to multiply the budget of BPMF's sampler by.

    Returns:
        The factors, and the maps whose results, side by side, are the factors of an item without rows.
    """
    svds = [_svd_features(implicit, rank, power) for power in SVD_POWERS]
    _, user_coordinates, item_coordinates = svds[0]
    # The first component is left out, because it measures only popularity.
    user_cooccurrence, item_cooccurrence = (normalize(side[:, 1 : 1 + rank // 4]) for side in svds[0][1:])
    of_users, _ = _side_information(implicit, user_coordinates[:, : rank // 2], content.users, rank)
    of_items, information_map = _side_information(implicit.T, item_coordinates[:, : rank // 2], content.items, rank)
    blocks = [
        *(Block(factors) for factors, _, _ in svds),
        *_implicit_features(implicit, content, item_cooccurrence),
        *_explicit_features(targets, content, user_cooccurrence, item_cooccurrence),
        *_cold_item_features(implicit, content, user_coordinates[:, : 1 + rank // 6], item_cooccurrence),
        _content_lift(implicit, content, rank),
        *_bayesian_features(targets, (of_users, of_items), information_map, item_cooccurrence, rank, sampling_effort),
    ]
    joined = Factors(
        torch.cat([block.factors.users for block in blocks], dim=1),
        torch.cat([block.factors.items for block in blocks], dim=1),
        torch.block_diag(*(block.factors.readout for block in blocks)),
    )
    zero = _constant(content, 0)[:, None]
    return joined, [item_map or ItemMap(zero.expand(-1, factors.items.shape[1])) for factors, item_map in blocks]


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


def _implicit_features(implicit: SparseMatrix, content: ContentVectors, item_cooccurrence: Tensor) -> Iterator[Block]:
    """Yield the counts, the item's similarity to the user's history, and the user's to the item's audience."""
    user_counts, item_counts = implicit.row_sums(implicit.value), implicit.T.row_sums(implicit.value)
    yield _one_sided([user_counts.log1p()], [item_counts.log1p()], [_constant(content, 0)])

    def centred_mean(matrix: SparseMatrix, vectors: Tensor) -> Tensor:
        """Return each row's damped mean of its columns' vectors, minus the mean over all entries."""
        global_mean = matrix.T.row_sums(matrix.value) @ vectors / matrix.value.sum().clamp(min=1)
        return matrix @ (vectors - global_mean) / (matrix.row_sums(matrix.value)[:, None] + COUNT_SMOOTHING)

    yield _dot(centred_mean(implicit, content.items), content.items, ItemMap(_identity(content)))
    yield _dot(content.users, centred_mean(implicit.T, content.users))
    yield _dot(normalize(implicit @ item_cooccurrence), item_cooccurrence)
    # These are the mean popularity of the user's items, and the mean activity of the item's users.
    yield _one_sided(
        [centred_mean(implicit, item_counts.log1p()[:, None]).flatten()],
        [centred_mean(implicit.T, user_counts.log1p()[:, None]).flatten()],
        [_constant(content, 0)],
    )


def _explicit_features(
    targets: SparseMatrix, content: ContentVectors, user_cooccurrence: Tensor, item_cooccurrence: Tensor
) -> Iterator[Block]:
    """Yield the biases, and the predictions of their residuals by ridge regressions."""
    user_counts, item_counts = targets.row_counts(), targets.T.row_counts()
    user_bias = targets.value.new_zeros(len(user_counts))
    for _ in range(BIAS_ITERATIONS):
        item_sums = targets.T.row_sums(targets.value - user_bias[targets.row])
        item_bias = item_sums / (item_counts + BIAS_PENALTY)
        user_bias = targets.row_sums(targets.value - item_bias[targets.column]) / (user_counts + BIAS_PENALTY)

    def regress_bias(design: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predicted biases, and their affine map from the content, with which `design` starts."""
        gram = design.T @ (design * (item_counts / (item_counts + BIAS_PENALTY))[:, None])
        gram.diagonal().add_(1)
        weights = torch.linalg.solve(gram, design.T @ item_bias)
        return design @ weights, pad(weights[: content.items.shape[1]], (0, 1))

    # A rare item's bias is shrunk towards that of similar items, and not towards zero.
    items = torch.cat([content.items, item_cooccurrence], dim=1)
    (prior, prior_map), (content_prior, content_prior_map) = regress_bias(items), regress_bias(content.items)
    item_bias = (item_sums + BIAS_PRIOR_PENALTY * prior) / (item_counts + BIAS_PRIOR_PENALTY)
    residuals = targets.with_values(targets.value - user_bias[targets.row] - item_bias[targets.column])
    user_deviation, item_deviation = (
        ((side.row_sums(side.value.square()) + COUNT_SMOOTHING) / (side.row_counts() + COUNT_SMOOTHING)).sqrt()
        for side in (residuals, residuals.T)
    )
    yield _one_sided(
        [user_bias, user_deviation],
        [item_bias, item_deviation, prior, content_prior],
        [prior_map, _constant(content, 1), prior_map, content_prior_map],
    )

    # Each user has a ridge regression on the items' content, and each item has one on the users' vectors.
    yield _dot(ridge_by_row(residuals, content.items, CONTENT_PENALTY), content.items, ItemMap(_identity(content)))
    users = torch.cat([content.users, user_cooccurrence, user_bias[:, None]], dim=1)
    yield _dot(users, ridge_by_row(residuals.T, users, REGRESSION_PENALTY))


def _cold_item_features(
    implicit: SparseMatrix, content: ContentVectors, user_coordinates: Tensor, item_cooccurrence: Tensor
) -> Iterator[Block]:
    """Yield the user's taste for rare items, and two matches with vectors that are predicted from the item's content.

    An item without interactions has zeros for all its collaborative vectors. Predicting them tells the network, for
    example, that films of neighbouring years have one audience, which the similarity of their attributes cannot.
    """
    user_counts, item_counts = implicit.row_sums(implicit.value), implicit.T.row_sums(implicit.value)
    rarity = 1 / (item_counts[:, None] + COUNT_SMOOTHING)
    mean_rarity = (item_counts @ rarity / item_counts.sum().clamp(min=1)).clamp(min=1e-9)
    user_rarity = (implicit @ rarity + COUNT_SMOOTHING * mean_rarity) / (user_counts[:, None] + COUNT_SMOOTHING)
    yield _dot((user_rarity / mean_rarity).log(), torch.ones_like(rarity), ItemMap(_constant(content, 1)[:, None]))

    design = torch.cat([content.items, torch.ones_like(rarity)], dim=1)
    warm = design * (item_counts > 0)[:, None]
    gram = warm.T @ warm
    gram.diagonal().add_(CONTENT_PENALTY)

    def predict(vectors: Tensor) -> tuple[Tensor, ItemMap]:
        weights = torch.linalg.solve(gram, warm.T @ vectors)
        return design @ weights, ItemMap(weights)

    # The rare items of a history say most about which other rare items the user would choose.
    yield _dot(normalize(implicit @ (item_cooccurrence * rarity.sqrt())), *predict(item_cooccurrence))
    # With orthonormal components, this estimates the user's share of the item's audience, relative to their activity.
    users = normalize(user_coordinates, dim=0) / (user_counts[:, None] + COUNT_SMOOTHING).sqrt()
    yield _dot(users * implicit.value.sum(), *predict(implicit.T @ users / (item_counts[:, None] + 2)))


def _content_lift(implicit: SparseMatrix, content: ContentVectors, rank: int) -> Block:
    """Compute how many times more of the user's history than of everyone's has nearly the item's content."""
    user_counts, item_counts = implicit.row_sums(implicit.value), implicit.T.row_sums(implicit.value)
    kernel = RbfFeatures.fit(gather(content.items, torch.randperm(len(item_counts))[:rank]))
    items = kernel(content.items)
    # Everyone has the popular items, so they say little about a user.
    weighted = items / (item_counts[:, None] + COUNT_SMOOTHING).sqrt()
    everyone = item_counts @ weighted / item_counts.sum().clamp(min=1)
    users = (implicit @ weighted + COUNT_SMOOTHING * everyone) / (user_counts[:, None] + COUNT_SMOOTHING)
    lift = Lift(everyone, (items @ everyone).clamp(min=0).mean() / 10)
    return _dot(users, lift(items), ItemMap(_identity(content), kernel, lift))


def _side_information(
    implicit: SparseMatrix, coordinates: Tensor, content: Tensor, rank: int
) -> tuple[list[Tensor], Tensor]:
    """Describe each row of `implicit` for BPMF, by its count, its SVD coordinates and its content.

    Each group has its strongest columns first, and rows whose mean squared length is 1. Also returned is the
    (content width + 1, 1 + all groups' widths) affine map from a row without entries to a 1 and its description.
    """
    counts = implicit.row_sums(implicit.value).log1p()[:, None]
    components = torch.linalg.eigh((content.T @ content).double()).eigenvectors.flip(1)[:, :rank].float()
    groups = [counts - counts.mean(), coordinates, content @ components]
    # A component's sign is arbitrary and differs between processors, but it would change the sampler's draws.
    divisors = [
        group.square().sum(dim=1).mean().sqrt().clamp(min=1e-3) * torch.where(group.pow(3).sum(dim=0) >= 0, 1, -1)
        for group in groups
    ]
    intercepts = torch.cat([counts.new_ones(1), -counts.mean() / divisors[0], torch.zeros_like(divisors[1])])
    # The map's last row is the intercept.
    weights = torch.block_diag(intercepts, components / divisors[2]).roll(-1, dims=0)
    return [group / divisor for group, divisor in zip(groups, divisors, strict=True)], weights


def _bayesian_features(
    targets: SparseMatrix,
    information: tuple[list[Tensor], list[Tensor]],
    information_map: Tensor,
    item_cooccurrence: Tensor,
    rank: int,
    effort: int,
) -> Iterator[Block]:
    """Yield BPMF's prediction, and those of its residuals by each user's ridge and kernel ridge regression."""
    burn_in, n_samples = affordable_sweeps(targets, effort, max_samples=1 + rank // 4)
    users, items, regression = fit_bpmf(targets, *information, max(2, rank // 20), burn_in, n_samples)
    weights = information_map @ regression
    bpmf = _dot(users, items, ItemMap(weights))
    yield bpmf
    residuals = targets.with_values(targets.value - bpmf.factors.for_pairs(targets.row, targets.column).flatten())
    yield _dot(ridge_by_row(residuals, item_cooccurrence, REGRESSION_PENALTY), item_cooccurrence)

    # The landmarks are drawn in proportion to their entries, so that the kernel is most exact where it is used most.
    landmarks = torch.multinomial(targets.T.row_counts().cpu() + 1e-3, min(rank, len(items)))
    # BPMF leaves the singular values with the users, and a distance between items needs the square roots of those.
    scales = users.norm(dim=0).sqrt()
    kernel = RbfFeatures.fit(gather(items, landmarks) * scales)
    items = kernel(items * scales)
    yield _dot(ridge_by_row(residuals, items, KERNEL_PENALTY), items, ItemMap(weights * scales, kernel))


def _dot(users: Tensor, items: Tensor, item_map: ItemMap | None = None) -> Block:
    """Build one meta-feature, which is the dot product of (users, width) and (items, width) vectors."""
    return Block(Factors(users, items, users.new_ones(users.shape[1], 1)), item_map)


def _one_sided(user_features: list[Tensor], item_features: list[Tensor], cold_weights: list[Tensor]) -> Block:
    """Build meta-features that depend on one side alone, from (users,) and (items,) tensors.

    `cold_weights` has the (content width + 1,) affine map that gives each item feature for an item without rows.
    """
    users = torch.stack([*user_features, *[torch.ones_like(user_features[0])] * len(item_features)], dim=1)
    items = torch.stack([*[torch.ones_like(item_features[0])] * len(user_features), *item_features], dim=1)
    weights = pad(torch.stack(cold_weights, dim=1), (len(user_features), 0))
    weights[-1, : len(user_features)] = 1
    return Block(Factors(users, items, torch.eye(users.shape[1], device=users.device)), ItemMap(weights))


def _identity(content: ContentVectors) -> Tensor:
    """Return the (width + 1, width) affine map that leaves an item's content vector as it is."""
    return torch.eye(content.items.shape[1] + 1, content.items.shape[1], device=content.items.device)


def _constant(content: ContentVectors, value: float) -> Tensor:
    """Return the (width + 1,) affine map from any item's content vector to this value."""
    return pad(content.items.new_zeros(content.items.shape[1]), (0, 1), value=value)
