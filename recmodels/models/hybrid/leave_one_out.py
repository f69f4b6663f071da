"""What a user's factors would be without one of their training rows, while everything else stays as it was fitted.

Each formula here takes a row out of a sum, a mean or a regression in `meta_features.py`.
"""

from enum import IntEnum

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.models.hybrid.bpmf import MIN_NOISE_VARIANCE
from recmodels.models.hybrid.factors import Factors
from recmodels.models.hybrid.item_maps import ItemMap, RbfFeatures
from recmodels.models.hybrid.meta_features import (
    BIAS_PENALTY,
    CONTENT_PENALTY,
    COUNT_SMOOTHING,
    KERNEL_PENALTY,
    REGRESSION_PENALTY,
    SVD_POWERS,
)
from recmodels.nn.linear_algebra import SparseMatrix

# BPMF's noise variance is estimated from about this many rows.
NOISE_SAMPLE = 20_000


class MetaFeature(IntEnum):
    """The positions of the meta-features that are read here. That of an SVD is its first EASE, which spans it all."""

    FIRST_SVD = 5
    SECOND_SVD = 12
    USER_COUNT = 14
    CONTENT_SIMILARITY = 16
    COOCCURRENCE = 18
    MEAN_POPULARITY = 19
    USER_BIAS = 21
    USER_DEVIATION = 22
    ITEM_BIAS = 23
    CONTENT_RIDGE = 27
    ITEM_RIDGE = 28
    RARITY = 29
    RARE_COOCCURRENCE = 30
    AUDIENCE = 31
    CONTENT_LIFT = 32
    BPMF = 33
    COOCCURRENCE_RIDGE = 34
    KERNEL_RIDGE = 35


class LeaveOneOut:
    """Leaves out each of a user's ratings or positives in turn.

    Args:
        factors: The fitted meta-features.
        targets: The (users, items) standardised targets that they were fitted on.
        is_interaction: An (entries,) mask of the ratings or positives among those.
        user: The user's index.

    Attributes:
        items: The (left out,) item of each of those rows.
    """

    def __init__(self, factors: Factors, targets: SparseMatrix, is_interaction: Tensor, user: int) -> None:
        self._factors, self._targets = factors, targets
        self._user_counts, self._item_counts = (side.row_sums(is_interaction) for side in (targets, targets.T))
        is_own = targets.row == user
        self._own_items, self._own_targets = targets.column[is_own], targets.value[is_own, None]
        self._is_left_out, self._user = is_interaction[is_own], user
        self.items = self._own_items[self._is_left_out]

    def user_factors(self, item_maps: list[ItemMap]) -> Tensor:
        """Return the (left out, width) factors of the user, given the maps that were fitted with the factors."""
        [content_kernel] = [item_map.kernel for item_map in item_maps if item_map.kernel and item_map.lift]
        changed = self._implicit_factors(content_kernel)
        changed |= self._explicit_factors(changed[MetaFeature.FIRST_SVD])
        users = self._factors.users[self._user].repeat(len(self.items), 1)
        for feature, values in changed.items():
            users[:, self._columns(feature)] = values
        # An item's regression reads the user's content, which stays, and then their SVD coordinates and their bias.
        width = changed[MetaFeature.COOCCURRENCE].shape[1]
        inputs = [normalize(changed[MetaFeature.FIRST_SVD][:, 1 : 1 + width]), changed[MetaFeature.USER_BIAS]]
        users[:, self._columns(MetaFeature.ITEM_RIDGE)[-1 - width :]] = torch.cat(inputs, dim=1)
        return users

    def _implicit_factors(self, content_kernel: RbfFeatures) -> dict[MetaFeature, Tensor]:
        """Recompute the factors that depend only on which items the user has."""
        counts, smoothed_count = self._item_counts, len(self.items) + COUNT_SMOOTHING
        rarity = 1 / (counts[:, None] + COUNT_SMOOTHING)

        def overall_mean(values: Tensor) -> Tensor:
            return counts @ values / counts.sum()

        def mean_without(feature: MetaFeature, values: Tensor) -> Tensor:
            return _mean_without(self._of_user(feature), values, smoothed_count)

        def centred_mean_without(feature: MetaFeature, values: Tensor) -> Tensor:
            return mean_without(feature, values[self.items] - overall_mean(values))

        changed = {
            feature: self._of_user(feature) - self._of_items(feature, self.items) * rarity[self.items] ** (2 * power)
            for feature, power in zip((MetaFeature.FIRST_SVD, MetaFeature.SECOND_SVD), SVD_POWERS, strict=True)
        }
        content = self._of_items(MetaFeature.CONTENT_SIMILARITY, slice(None))
        cooccurrence, root = self._of_items(MetaFeature.COOCCURRENCE, self.items), rarity[self.items].sqrt()
        relative_rarity = rarity[self.items] / overall_mean(rarity)
        mean_rarity = _mean_without(self._of_user(MetaFeature.RARITY).exp(), relative_rarity, smoothed_count)
        width = len(self._columns(MetaFeature.AUDIENCE))
        everyone = self._factors.users[:, self._columns(MetaFeature.FIRST_SVD)[:width]]
        norms = (everyone / (self._user_counts[:, None] + COUNT_SMOOTHING).sqrt()).norm(dim=0).clamp(min=1e-12)
        audience = changed[MetaFeature.FIRST_SVD][:, :width] / norms * counts.sum() / (smoothed_count - 1)
        return changed | {
            MetaFeature.USER_COUNT: counts.new_tensor(len(self.items)).log(),
            MetaFeature.CONTENT_SIMILARITY: centred_mean_without(MetaFeature.CONTENT_SIMILARITY, content),
            MetaFeature.COOCCURRENCE: _direction_without(cooccurrence),
            MetaFeature.MEAN_POPULARITY: centred_mean_without(MetaFeature.MEAN_POPULARITY, counts.log1p()[:, None]),
            MetaFeature.RARITY: mean_rarity.log(),
            MetaFeature.RARE_COOCCURRENCE: _direction_without(cooccurrence * root),
            MetaFeature.AUDIENCE: audience,
            MetaFeature.CONTENT_LIFT: mean_without(
                MetaFeature.CONTENT_LIFT, content_kernel(content[self.items]) * root
            ),
        }

    def _explicit_factors(self, first_svd: Tensor) -> dict[MetaFeature, Tensor]:
        """Recompute the factors that are fitted to the user's targets, given the recomputed ones of the first SVD."""
        targets, n_rows = self._own_targets, len(self._own_items)
        centred = targets - self._of_items(MetaFeature.ITEM_BIAS, self._own_items)
        fitted_bias = self._of_user(MetaFeature.USER_BIAS)
        bias = _mean_without(fitted_bias, centred[self._is_left_out], n_rows + BIAS_PENALTY)
        squares = (centred - fitted_bias)[self._is_left_out].square()
        variance = _mean_without(self._of_user(MetaFeature.USER_DEVIATION).square(), squares, n_rows + COUNT_SMOOTHING)
        bpmf = self._bpmf_factors(first_svd)
        after_bias = (centred, torch.ones_like(targets), bias)
        after_bpmf = (targets, self._of_items(MetaFeature.BPMF, self._own_items), bpmf)
        ridges = {
            feature: _ridge_without(self._of_items(feature, self._own_items), *residuals, penalty, self._is_left_out)
            for feature, residuals, penalty in (
                (MetaFeature.CONTENT_RIDGE, after_bias, CONTENT_PENALTY),
                (MetaFeature.COOCCURRENCE_RIDGE, after_bpmf, REGRESSION_PENALTY),
                (MetaFeature.KERNEL_RIDGE, after_bpmf, KERNEL_PENALTY),
            )
        }
        return ridges | {
            MetaFeature.USER_BIAS: bias,
            MetaFeature.USER_DEVIATION: variance.sqrt(),
            MetaFeature.BPMF: bpmf,
        }

    def _bpmf_factors(self, first_svd: Tensor) -> Tensor:
        """Take each row out of a Gaussian approximation to the user's posterior, since the samples are not kept."""
        columns, rows = self._columns(MetaFeature.BPMF), self._targets
        users, items = self._factors.users[:, columns].double(), self._factors.items[:, columns].double()
        sample = slice(None, None, max(1, len(rows.value) // NOISE_SAMPLE))
        errors = rows.value[sample] - torch.linalg.vecdot(users[rows.row[sample]], items[rows.column[sample]])
        noise = errors.square().mean().clamp(min=MIN_NOISE_VARIANCE)
        mean_shifts, covariance = self._bpmf_prior(users, first_svd)
        design = items[self._own_items]
        system = covariance @ design.T @ design
        system.diagonal().add_(noise)
        left_out = design[self._is_left_out]
        shifted = self._of_user(MetaFeature.BPMF) + torch.linalg.solve(system, noise * mean_shifts.T).T
        gains = torch.linalg.solve(system, covariance @ left_out.T).T
        residuals = self._own_targets[self._is_left_out] - (left_out * shifted).sum(dim=1, keepdim=True)
        return _weights_without(shifted, gains, left_out, residuals)

    def _bpmf_prior(self, users: Tensor, first_svd: Tensor) -> tuple[Tensor, Tensor]:
        """Estimate BPMF's prior again, by a regression of its (users, width) factors on counts and SVD coordinates.

        Returns:
            The (left out, width) shifts of this user's prior mean, and the (width, width) covariance.
        """

        def describe(counts: Tensor, svd: Tensor) -> Tensor:
            coordinates = svd[:, : svd.shape[1] // 2] / (counts[:, None] + COUNT_SMOOTHING) ** SVD_POWERS[0]
            return torch.cat([counts[:, None].log1p(), coordinates], dim=1).double()

        everyone = describe(self._user_counts, self._factors.users[:, self._columns(MetaFeature.FIRST_SVD)])
        without = describe(self._user_counts[self._user].expand(len(self.items)) - 1, first_svd)
        deviation, mean = torch.std_mean(everyone, dim=0, correction=0)
        deviation = deviation.where(deviation > 1e-9, torch.inf)
        design = (everyone - mean) / deviation
        gram = design.T @ design
        gram.diagonal().add_(len(gram))
        weights = torch.linalg.solve(gram, design.T @ users)
        shifts = (without - everyone[self._user]) / deviation @ weights
        return shifts, (users - design @ weights).T.cov(correction=0)

    def _columns(self, feature: MetaFeature) -> Tensor:
        return self._factors.readout[:, feature].nonzero().flatten()

    def _of_user(self, feature: MetaFeature) -> Tensor:
        return self._factors.users[self._user, self._columns(feature)]

    def _of_items(self, feature: MetaFeature, items: Tensor | slice) -> Tensor:
        return self._factors.items[items][:, self._columns(feature)]


def _mean_without(mean: Tensor, values: Tensor, count: float) -> Tensor:
    """Return what the (width,) mean of `count` values is without each of these (n, width) ones."""
    return mean + (mean - values) / (count - 1)


def _direction_without(vectors: Tensor) -> Tensor:
    """Return the unit vector along the sum of (n, width) vectors, without each of them."""
    return normalize(vectors.sum(dim=0) - vectors)


def _ridge_without(
    design: Tensor, targets: Tensor, regressors: Tensor, coefficients: Tensor, penalty: float, is_left_out: Tensor
) -> Tensor:
    """Solve a ridge regression on the residuals of an earlier linear model, without each of some rows.

    Args:
        design: The (rows, width) regressors of the ridge regression.
        targets: The (rows, 1) targets of the earlier model.
        regressors: Its (rows, earlier width) regressors.
        coefficients: Its (left out, earlier width) coefficients without each row.
        penalty: The weight of the L2 penalty.
        is_left_out: A (rows,) mask of the rows to leave out.

    Returns:
        The (left out, width) weights.
    """
    design, targets, regressors, coefficients = (part.double() for part in (design, targets, regressors, coefficients))
    gram = design.T @ design
    gram.diagonal().add_(penalty)
    gains = torch.linalg.solve(gram, design.T).T
    weights = targets.T @ gains - coefficients @ (regressors.T @ gains)
    predicted = (regressors[is_left_out] * coefficients).sum(dim=1) + (design[is_left_out] * weights).sum(dim=1)
    return _weights_without(weights, gains[is_left_out], design[is_left_out], targets[is_left_out] - predicted[:, None])


def _weights_without(weights: Tensor, gains: Tensor, design: Tensor, residuals: Tensor) -> Tensor:
    """Apply the leave-one-out formula of least squares. `gains` is the (n, width) `design` times the inverse Gram."""
    leverage = (gains * design).sum(dim=1, keepdim=True)
    return (weights - gains * residuals / (1 - leverage)).float()
