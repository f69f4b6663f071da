import pytest
import torch

from recmodels.models.hybrid.bpmf import _Side, _truncate_product, affordable_sweeps, fit_bpmf
from recmodels.nn.linear_algebra import SparseMatrix


def observed(dense, mask):
    row, column = mask.nonzero().T
    return SparseMatrix(row, column, dense[row, column], tuple(dense.shape))


@pytest.mark.parametrize("block_rows", [5, 8192])
def test_a_sweep_has_the_conditional_means_and_errors_of_the_literal_formulas(monkeypatch, block_rows):
    monkeypatch.setattr("recmodels.models.hybrid.bpmf.BLOCK_ROWS", block_rows)
    torch.manual_seed(0)
    dense, mask = torch.randn(12, 20), torch.rand(12, 20) < torch.linspace(0, 1, 12)[:, None]
    targets = observed(dense, mask)
    users, items = _Side(targets, [torch.randn(12, 2)], 3), _Side(targets.T, [], 3)
    users.sample(items)
    items.sample(users)
    noise = users.noise_precision[:, None] * items.noise_precision * mask
    prior_mean, prior_precision, errors = users.prior.mean, users.prior.precision, []
    monkeypatch.setattr(users, "_sample_noise", errors.append)

    means = users.sample(items)

    x, y = torch.cat([items.factors[:, :-1], torch.ones(20, 1)], dim=1), dense - items.factors[:, -1]
    for user, mean in enumerate(means):
        weighted = x.T * noise[user]
        shift = weighted @ y[user] + prior_precision @ prior_mean[user]
        torch.testing.assert_close(mean, torch.linalg.solve(weighted @ x + prior_precision, shift), atol=1e-4, rtol=0)
    squared_errors = (y - users.factors @ x.T).square() * mask
    torch.testing.assert_close(errors[0], squared_errors @ items.noise_precision, atol=1e-3, rtol=0)


def test_it_removes_the_noise_of_a_low_rank_matrix_and_places_cold_items_by_their_side_information():
    torch.manual_seed(0)
    items = torch.randn(60, 2)
    truth = torch.randn(80, 2) @ items.T / 2**0.5
    mask = (torch.rand(80, 60) < 0.5) & (torch.arange(60) >= 10)
    left, right, regression = fit_bpmf(observed(truth + torch.randn(80, 60) / 2, mask), [], [items], 3, 15, 20)
    error = (left @ right.T - truth).square()
    # The noise has a deviation of 0.5, and the matrix one of about 1.
    assert error[:, 10:].mean().sqrt() < 0.25
    assert error[:, :10].mean().sqrt() < 0.3
    torch.testing.assert_close(right[:10], regression[0] + items[:10] @ regression[1:])


def test_a_truncated_product_is_the_truncated_svd():
    torch.manual_seed(0)
    left, right = torch.randn(9, 6), torch.randn(7, 6)
    u, s, vh = torch.linalg.svd(left @ right.T)
    left, right = _truncate_product(left, right, 3)
    torch.testing.assert_close(left @ right.T, u[:, :3] * s[:3] @ vh[:3], atol=1e-4, rtol=0)
    torch.testing.assert_close(left.norm(dim=0).flip(0), s[:3])


@pytest.mark.parametrize(
    ("entries", "shape", "sweeps"),
    [
        (1000, (50, 50), (8, 8)),
        (50_000, (900, 900), (64, 256)),
        (10**5, (40_000, 5000), (8, 32)),
        (25 * 10**6, (160_000, 60_000), (8, 8)),
    ],
)
def test_the_number_of_sweeps_is_bounded_by_their_use_and_their_cost(entries, shape, sweeps):
    column = torch.zeros(1).expand(entries)
    assert affordable_sweeps(SparseMatrix(column, column, column, shape), effort=4, max_samples=64) == sweeps
