"""Bayesian probabilistic matrix factorization (BPMF) with side information, fitted by Gibbs sampling.

The model is that of Salakhutdinov and Mnih (2008), with biases. As in Macau (Simm and others, 2015), the prior mean of
a user's or an item's factors is a linear function of its side information. Each user and each item also has a noise
precision of its own, so that an erratic one counts for less. All penalties are sampled, so none has to be tuned.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Gamma
from torch.linalg import cholesky, solve_triangular

from recmodels.nn.linear_algebra import SparseMatrix

# A user's or an item's noise precision is pulled towards the common one as if by this many further rows.
NOISE_PRIOR_ROWS = 40.0
# These two are for targets of variance 1. The floor keeps the systems well conditioned if the targets have no noise.
PRIOR_SCATTER, MIN_NOISE_VARIANCE = 0.3, 0.01
# This many users or items are sampled at once, which bounds the memory of their Gram matrices.
BLOCK_ROWS = 8192
# The sum of the samples keeps this many times the rank of one. A larger rank gains nothing.
RANK_MULTIPLE = 3
SAMPLES_PER_TRUNCATION = 4
# The cost of a sweep is counted in entries, and sampling a user or an item takes as long as this many.
ROW_COST = 20
# The samples of one fit may cost this much. Large data gets the fewest, and needs no more: its posterior is narrow.
SAMPLING_BUDGET, MIN_SWEEPS = 8_000_000, 8
# Small data gets one sample for this many entries, since the gain of more would be too small to measure on it.
ENTRIES_PER_SAMPLE = 500


def affordable_sweeps(targets: SparseMatrix, effort: int, max_samples: int) -> tuple[int, int]:
    """Return the `burn_in` and `n_samples` that the budget allows. `effort` multiplies both it and `max_samples`."""
    affordable = effort * SAMPLING_BUDGET // (len(targets.value) + ROW_COST * sum(targets.shape))
    useful = effort * len(targets.value) // ENTRIES_PER_SAMPLE
    n_samples = min(effort * max_samples, max(MIN_SWEEPS, min(affordable, useful)))
    return max(n_samples // 4, min(n_samples, MIN_SWEEPS)), n_samples


def fit_bpmf(
    targets: SparseMatrix,
    user_information: Sequence[Tensor],
    item_information: Sequence[Tensor],
    rank: int,
    burn_in: int,
    n_samples: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Estimate the posterior mean of the whole matrix.

    Args:
        targets: The (users, items) standardised targets. Each entry is one observation.
        user_information: Groups of side information, each (users, any width).
        item_information: The same for the items.
        rank: The number of factors, beside the biases.
        burn_in: The number of sweeps to discard. A sweep samples every variable once.
        n_samples: The number of sweeps to average after those.

    Returns:
        (users, width) and (items, width) vectors whose dot products are the predictions. The columns are those of an
        SVD, with the singular values on the side of the users. The third tensor is (1 + information, width): the
        intercept and the coefficients that give the vector of an item without entries.
    """
    users, items = _Side(targets, user_information, rank), _Side(targets.T, item_information, rank)
    left: list[Tensor] = []
    right: list[Tensor] = []
    for sweep in range(-burn_in, n_samples):
        # One side's conditional mean takes the place of its sample, which has the same expectation and less variance.
        item_sample, user_mean = _as_regressors(items.factors), users.sample(items)
        user_sample, item_mean = _as_regressors(users.factors), items.sample(users)
        if sweep < 0:
            continue
        left += [_as_coefficients(user_mean), user_sample]
        right += [item_sample, _as_coefficients(item_mean)]
        if (n_samples - 1 - sweep) % SAMPLES_PER_TRUNCATION == 0:
            truncated = _truncate_product(torch.cat(left, dim=1), torch.cat(right, dim=1), RANK_MULTIPLE * (rank + 2))
            left, right = [truncated[0]], [truncated[1]]
    return left[0] / (2 * n_samples), *items.prior.impute(right[0])


class _Side:
    """Holds the variables of the users or of the items, which are the rows of `targets`.

    `factors` is (rows, rank + 1), with the bias last. An entry's noise precision is the product of its row's and its
    column's `noise_precision`, each (rows,).
    """

    def __init__(self, targets: SparseMatrix, information: Sequence[Tensor], rank: int) -> None:
        self._counts = targets.row_counts().cpu()
        self._blocks = [_block_moments(targets, start) for start in range(0, len(self._counts), BLOCK_ROWS)]
        self.prior = _Prior(information, targets.row_counts() > 0, rank + 1)
        self.factors = _normal(targets.value, len(self._counts), rank + 1) / 10
        self.noise_precision = torch.ones_like(self.factors[:, 0])

    def sample(self, other: "_Side") -> Tensor:
        """Sample all variables given the other side's, and return the conditional mean of `factors`."""
        # Only the product of the two sides' precisions matters, so their scales would drift apart.
        scale = other.noise_precision.mean()
        self.noise_precision, other.noise_precision = self.noise_precision * scale, other.noise_precision / scale
        regressors = _as_regressors(other.factors)
        weighted = regressors * other.noise_precision[:, None]
        # A Gram matrix is a sum of outer products, so one sparse product gives the lower triangles of a whole block.
        row, column = torch.tril_indices(*[regressors.shape[1]] * 2, device=regressors.device)
        products = weighted[:, row] * regressors[:, column]
        position = row.new_zeros(regressors.shape[1], regressors.shape[1])
        position[row, column] = position[column, row] = torch.arange(len(row), device=row.device)

        means, samples, errors = [], [], []
        priors = (self.prior.mean @ self.prior.precision).split(BLOCK_ROWS)
        precisions = self.noise_precision.split(BLOCK_ROWS)
        for (counts, sums, squares), prior, noise in zip(self._blocks, priors, precisions, strict=True):
            gram = (counts @ products).index_select(1, position.flatten()).unflatten(1, position.shape)
            moments = sums @ weighted
            # The last regressor is the other side's bias, whose coefficient is fixed at 1.
            mean, sample = _sample_gaussians(
                (gram[:, :-1, :-1] * noise[:, None, None]).add_(self.prior.precision),
                (moments - gram[:, -1])[:, :-1] * noise[:, None] + prior,
            )
            # Expanding the square gives each row's weighted squared error without a pass over its entries.
            weights = _as_coefficients(sample)
            cross = ((gram * weights[:, None]).sum(dim=2) - 2 * moments) * weights
            errors.append((squares @ other.noise_precision + cross.sum(dim=1)).clamp(min=0))
            means.append(mean)
            samples.append(sample)
        self.factors = torch.cat(samples)
        self._sample_noise(torch.cat(errors))
        self.prior.sample(self.factors)
        return torch.cat(means)

    def _sample_noise(self, errors: Tensor) -> None:
        """Sample each row's noise precision, given its (rows,) squared errors weighted by the other side's."""
        # The prior's mean is the precision that suits all rows together, whose estimate has hardly any uncertainty.
        variance = (errors.sum() / self._counts.sum().clamp(min=1)).clamp(min=MIN_NOISE_VARIANCE)
        self.noise_precision = _gamma((NOISE_PRIOR_ROWS + self._counts) / 2, (NOISE_PRIOR_ROWS * variance + errors) / 2)


class _Prior:
    """Holds the Gaussian prior of one side's factors: a (rows, width) `mean` and a (width, width) `precision`.

    The mean is a ridge regression on the side information. The columns of each group are principal components, and
    they share a penalty in bands that grow fourfold, so that weak components can be ignored without the strong ones.
    """

    def __init__(self, information: Sequence[Tensor], is_observed: Tensor, width: int) -> None:
        groups = [torch.ones_like(is_observed[:, None]).float(), *information]
        # Rows without entries are left out: their factors only echo the prior, and would slow its mixing.
        self._design, self._observed = torch.cat(groups, dim=1), is_observed.nonzero().flatten()
        design = self._design[self._observed].double()
        self._gram = design.T @ design
        bands = [
            (number, (position.bit_length() + 1) // 2)
            for number, group in enumerate(groups)
            for position in range(1, 1 + group.shape[1])
        ]
        _, band, self._band_sizes = torch.tensor(bands).unique(dim=0, return_inverse=True, return_counts=True)
        self._bands = torch.nn.functional.one_hot(band).to(design)
        self._penalties = design.new_ones(len(bands))
        self.mean = self._design.new_zeros(len(self._design), width)
        self.precision = 10 * torch.eye(width).to(self._design)

    def sample(self, factors: Tensor) -> None:
        """Sample the precision, the regression's weights and their penalties, given the (rows, width) factors."""
        width = factors.shape[1]
        observed = torch.zeros_like(factors).index_copy_(0, self._observed, factors[self._observed])
        moments, observed = (self._design.T @ observed).double(), observed.double()
        root = cholesky(self._gram + self._penalties.diag())
        whitened = solve_triangular(root, moments, upper=False)
        scatter = observed.T @ observed - whitened.T @ whitened
        scatter.diagonal().mul_(1 + 1e-5).add_(PRIOR_SCATTER)

        # This is Bartlett's decomposition of a Wishart sample.
        degrees = len(self._observed) + width - torch.arange(width)
        bartlett = _normal(scatter, width, width).tril(-1) + _gamma(degrees / 2, scatter.new_tensor(0.5)).sqrt().diag()
        precision_root = cholesky(torch.linalg.inv(scatter)) @ bartlett
        noise = solve_triangular(precision_root, _normal(whitened, *whitened.shape), upper=False, left=False)
        weights = solve_triangular(root.T, whitened + noise, upper=True)

        squares = (weights @ precision_root).square().sum(dim=1) @ self._bands
        self._penalties = self._bands @ _gamma(1 + self._band_sizes * width / 2, 1 + squares / 2)
        self.mean, self.precision = self._design @ weights.float(), (precision_root @ precision_root.T).float()

    def impute(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Replace the (rows, width) vectors of rows without entries, which are noisy, by the regression's prediction.

        The regression's (1 + information, width) weights are returned too.
        """
        observed = vectors[self._observed]
        # The vectors hold the constant that multiplies the other side's bias, and no penalty may shrink that.
        mean = observed.sum(dim=0) / max(1, len(observed))
        moments = self._design[self._observed].T @ (observed - mean)
        weights = torch.linalg.solve(self._gram + self._penalties.diag(), moments.double()).float()
        weights[0] += mean
        return (self._design @ weights).index_put_((self._observed,), observed), weights


def _block_moments(targets: SparseMatrix, start: int) -> list[Tensor]:
    """Return the targets to the powers 0, 1 and 2, as CSR matrices of the block of rows that begins at `start`."""
    end = min(start + BLOCK_ROWS, targets.shape[0])
    kept = (start <= targets.row) & (targets.row < end)
    row, column, value = targets.row[kept] - start, targets.column[kept], targets.value[kept]
    return [SparseMatrix(row, column, value**power, (end - start, targets.shape[1])).to_csr() for power in range(3)]


def _as_coefficients(factors: Tensor) -> Tensor:
    """Return (factors, bias, 1), whose dot product with the other side's regressors is the prediction."""
    return torch.cat([factors, torch.ones_like(factors[:, :1])], dim=1)


def _as_regressors(factors: Tensor) -> Tensor:
    """Return (factors, 1, bias)."""
    return torch.cat([factors[:, :-1], torch.ones_like(factors[:, :1]), factors[:, -1:]], dim=1)


def _sample_gaussians(precision: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and one sample of each Gaussian, whose (n, k, k) precision times its mean is the (n, k) shift."""
    # In float32, rounding could otherwise make the precision of a row with very many entries indefinite.
    precision.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5)
    root = cholesky(precision)
    whitened = solve_triangular(root, shift[:, :, None], upper=False)
    both = solve_triangular(root.mT, torch.cat([whitened, whitened + _normal(shift, *whitened.shape)], 2), upper=True)
    return both[:, :, 0], both[:, :, 1]


def _truncate_product(left: Tensor, right: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return the factors of the best approximation of `left @ right.T` that has at most this rank."""
    basis, triangle = torch.linalg.qr(right)
    left = left @ triangle.T
    leading = torch.linalg.eigh((left.T @ left).double()).eigenvectors[:, -rank:].float()
    return left @ leading, basis @ leading


# Random numbers are drawn on the CPU, so that a seed gives the same result on every device.
def _normal(like: Tensor, *shape: int) -> Tensor:
    return torch.randn(shape).to(like)


def _gamma(shape: Tensor, rate: Tensor) -> Tensor:
    return Gamma(shape, 1.0).sample().to(rate) / rate
