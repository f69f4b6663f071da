import numpy as np
import pytest
import torch

from recmodels.evaluation.held_out import measure_rows
from recmodels.nn.linear_algebra import SparseMatrix, ridge_by_row, truncated_svd
from recmodels.serving.ranking import predict_pairs
from tests.recmodels.planted import N_GROUPS, N_ITEMS, fitted, write_planted


def sparse_and_dense(rows, columns):
    torch.manual_seed(0)
    # The first row is empty, and the last nearly full.
    dense = torch.randn(rows, columns) * (torch.rand(rows, columns) < torch.linspace(0, 1, rows)[:, None])
    row, column = dense.nonzero()[torch.randperm(int(dense.count_nonzero()))].T
    return SparseMatrix(row, column, dense[row, column], (rows, columns)), dense


@pytest.mark.parametrize("batch_elements", [1, 1 << 22])
def test_batched_ridge_regression_solves_each_rows_normal_equations(monkeypatch, batch_elements):
    monkeypatch.setattr("recmodels.nn.linear_algebra.BATCH_ELEMENTS", batch_elements)
    sparse, dense = sparse_and_dense(40, 30)
    design = torch.randn(30, 8)
    for weights, row in zip(ridge_by_row(sparse, design, 2.0), dense, strict=True):
        x, y = design[row != 0], row[row != 0]
        torch.testing.assert_close(
            weights, torch.linalg.solve(x.T @ x + 2 * torch.eye(8), x.T @ y), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("shape", [(12, 30), (30, 12)])
def test_an_svd_of_full_rank_reconstructs_the_matrix(shape):
    sparse, dense = sparse_and_dense(*shape)
    left, values, right = truncated_svd(sparse, 64)
    torch.testing.assert_close(values, torch.linalg.svdvals(dense), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(left * values @ right.T, dense, atol=1e-4, rtol=1e-4)


def test_the_network_learns_from_meta_features_that_did_not_see_the_row(tmp_path):
    def noise(tables):
        tables["interactions.parquet"]["rating"] = np.random.default_rng(1).normal(3, 1, 1200).astype(np.float32)

    dataset, model, _ = fitted(write_planted(tmp_path, "ratings", noise), "hybrid", epochs=1)
    train = dataset.splits["train"]

    def best_correlation(meta_features):
        return torch.corrcoef(torch.vstack([train.target, meta_features.T]))[0, 1:].nan_to_num().max()

    assert best_correlation((model.users[train.user] * model.items[train.item]) @ model.readout) > 0.3
    assert best_correlation(model.out_of_fold) < 0.1


def test_tags_alone_place_an_item_that_nobody_rated(tmp_path):
    def cold_and_tagged(tables):
        rows = tables["interactions.parquet"]
        rows["split"][:] = np.select([rows["item_idx"] >= 27, rows["item_idx"] >= 24], ["test", "valid"], "train")
        items = range(N_ITEMS)
        tables["item_attributes.parquet"] = {
            "item_idx": items,
            "field": ["id"] * N_ITEMS,
            "attribute_idx": [100 + n for n in items],
            "weight": [1.0] * N_ITEMS,
        }
        tables["profile_tags.parquet"] = {
            "user_id": ["dropped"] * N_ITEMS,
            "item_id": [f"item{n}" for n in items],
            "tag": [f"tag{n % N_GROUPS}" for n in items],
            "timestamp": items,
        }

    dataset, model, _ = fitted(write_planted(tmp_path, "ratings", cold_and_tagged), "hybrid")
    # The global mean gives 1.18.
    assert measure_rows(model, dataset.splits["test"])["rmse"] < 0.5


def test_the_scale_of_the_ratings_makes_no_difference(planted, tmp_path):
    def out_of_100(tables):
        tables["interactions.parquet"]["rating"] *= 20

    folders = (planted["ratings"], write_planted(tmp_path, "ratings", out_of_100))
    of_5, of_100 = (
        predict_pairs(fitted(folder, "hybrid", epochs=2, shrinkage=0)[1], torch.arange(9), torch.arange(9))
        for folder in folders
    )
    np.testing.assert_allclose(of_100, 20 * of_5, rtol=0.02)
