from dataclasses import replace

import numpy as np
import pytest
import torch

from recmodels.data.dataset import Features, Interactions
from recmodels.data.serialization import save_tensors
from recmodels.errors import ModelError
from recmodels.evaluation.held_out import measure_rows
from recmodels.models.hybrid.cold_offset import estimate_cold_offset
from recmodels.models.hybrid.content import ContentVectors
from recmodels.models.hybrid.item_maps import RbfFeatures
from recmodels.models.hybrid.meta_features import fit_meta_features
from recmodels.nn.linear_algebra import SparseMatrix, ridge_by_row, truncated_svd
from recmodels.recommender import FitContext
from recmodels.tasks import TASKS
from tests.recmodels.planted import N_GROUPS, N_ITEMS, build_model, fitted, quick_settings, write_planted

# Rows enter each other's meta-features, so chance alone reaches about 5. Folds that ignore sampling give about 29.
MAX_Z_SCORE = 8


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


def test_nystrom_features_give_the_rbf_kernel_of_every_item_with_a_landmark():
    torch.manual_seed(0)
    vectors = torch.randn(20, 6)
    # A repeated landmark makes the landmarks' kernel matrix singular.
    landmarks = torch.tensor([3, 7, 7, 11, 19])
    features = RbfFeatures.fit(vectors[landmarks])(vectors)
    cosines = torch.cosine_similarity(vectors[:, None], vectors[landmarks], dim=2)
    torch.testing.assert_close(features @ features[landmarks].T, (4 * (cosines - 1)).exp())


def random_rows(kind):
    """Give 400 users about 12 random items each, with targets that nothing can predict."""
    rng = np.random.default_rng(0)
    negatives = {"one negative": 1, "three negatives": 3}.get(kind, 0)
    sizes = (1 + negatives) * rng.integers(1, 24 // (1 + negatives), 400)
    user = torch.tensor(np.arange(400).repeat(sizes))
    item = torch.tensor(np.concatenate([rng.choice(300, size, replace=False) for size in sizes]))
    if negatives:
        target = (torch.arange(len(user)) % (1 + negatives) == 0).float()
    else:
        target = torch.tensor(rng.integers(1, 6, len(user)) if kind == "ratings" else rng.random(len(user)) < 0.5)
    sampled = (target == 0) & bool(negatives)
    return Interactions(torch.arange(len(user)), user, item, target.float(), torch.ones_like(user), sampled)


def precomputed_hybrid(rows, task):
    tensors = {}
    for side, count in (("user", 400), ("item", 300)):
        owner = torch.arange(count)
        columns = {"_owner": owner, "": owner % 7, "_weight": torch.ones(count)}
        tensors |= {f"{side}_attribute{name}": column for name, column in columns.items()}
    features = Features(TASKS[task], 400, 300, len(rows), float(rows.target.mean()), 0, 5, tensors)
    torch.manual_seed(0)
    model = build_model("hybrid", features, quick_settings("hybrid"))
    model.precompute(rows)
    return model


def largest_z_score(meta_features, targets):
    """Return the largest correlation of either sign, in standard errors."""
    correlations = torch.corrcoef(torch.vstack([targets, meta_features.T]))[0, 1:].nan_to_num()
    return correlations.abs().max() * len(targets) ** 0.5


@pytest.mark.parametrize("kind", ["ratings", "logged labels", "one negative", "three negatives"])
def test_no_out_of_fold_meta_feature_correlates_with_its_rows_own_target(kind):
    rows = random_rows(kind)
    model = precomputed_hybrid(rows, "ratings" if kind == "ratings" else "labels")
    in_sample = (model.users[rows.user] * model.items[rows.item]) @ model.readout
    assert largest_z_score(in_sample, rows.target) > 20
    assert largest_z_score(model.out_of_fold, rows.target) < MAX_Z_SCORE


def test_no_out_of_fold_meta_feature_has_seen_a_duplicate_of_its_row():
    rows = random_rows("logged labels")
    model = precomputed_hybrid(Interactions.concat([rows] * 3), "labels")
    assert largest_z_score(model.out_of_fold[: len(rows)], rows.target) < MAX_Z_SCORE


@pytest.mark.parametrize("n_rows", [1, 2, 50])
@pytest.mark.parametrize("kind", ["ratings", "logged labels"])
def test_a_few_rows_with_one_target_give_finite_scores(kind, n_rows):
    rows = random_rows(kind).select(torch.arange(n_rows))
    rows.target.fill_(3 if kind == "ratings" else 0)
    model = precomputed_hybrid(rows, "ratings" if kind == "ratings" else "labels")
    assert model.score_pairs(torch.arange(300), torch.arange(300)).isfinite().all()


def test_a_stored_model_with_fewer_meta_features_scores_as_it_did(planted, tmp_path):
    dataset, stored, _ = fitted(planted["ratings"], "hybrid", epochs=1)
    stored.readout = stored.readout[:, :31].clone()
    stored.build_network(31)
    save_tensors(tmp_path / "weights.npz", {name: x for name, x in stored.state_dict().items() if "cold" not in name})
    loaded, test = build_model("hybrid", dataset.features, stored.settings), dataset.splits["test"]
    loaded.load(tmp_path, torch.device("cpu"))
    assert torch.equal(loaded.score_pairs(test.user, test.item), stored.score_pairs(test.user, test.item))


def test_training_ends_with_the_epoch_that_reaches_max_steps(planted):
    # An epoch has 11 steps.
    _, _, training = fitted(planted["labels"], "hybrid", max_steps=23)
    assert len(training["epochs"]) == 3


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

    dataset, model, _ = fitted(write_planted(tmp_path, "ratings", cold_and_tagged), "hybrid", vectors="none")
    # The global mean gives 1.18.
    assert measure_rows(model, dataset.splits["test"])["rmse"] < 0.5


def with_twins(features, items):
    """Return the features with a new item for each of these, which has the same attributes, tags and vectors."""
    tensors = dict(features.tensors)
    for name, vectors in features.item_vectors.items():
        tensors[f"item_vectors.{name}"] = torch.cat([vectors, vectors[items]])
    for new, item in enumerate(items, features.n_items):
        for prefix, owner in (("item_attribute", "item_attribute_owner"), ("tagging", "tagging_item")):
            copied = tensors[owner] == item
            if prefix == "item_attribute":
                copied &= tensors["item_attribute_field"] > 0
            for name in [name for name in tensors if name.startswith(prefix)]:
                rows = tensors[name][copied]
                tensors[name] = torch.cat([tensors[name], rows.fill_(new) if name == owner else rows])
    return replace(features, n_items=features.n_items + len(items), tensors=tensors)


@pytest.fixture(scope="module")
def cold_hybrid(tmp_path_factory):
    """Return a dataset in which only vectors tell an item's group and the last six items are cold, and its hybrid."""

    def cold_with_vectors(tables):
        rows, items = tables["interactions.parquet"], np.arange(N_ITEMS)
        rows["split"][:] = np.select([rows["item_idx"] >= 27, rows["item_idx"] >= 24], ["test", "valid"], "train")
        attributes = {"item_idx": items, "field": ["half"] * N_ITEMS, "attribute_idx": 100 + items % 2}
        tables["item_attributes.parquet"] = attributes | {"weight": [1.0] * N_ITEMS}
        tags = {"item_id": [f"item{n}" for n in items], "tag": [f"tag{n // 3 % 2}" for n in items]}
        tables["profile_tags.parquet"] = tags | {"user_id": ["dropped"] * N_ITEMS, "timestamp": items}
        tables["embeddings/own/items.parquet"] = tables["embeddings/bert/items.parquet"]

    return fitted(write_planted(tmp_path_factory.mktemp("cold"), "ratings", cold_with_vectors), "hybrid")[:2]


def test_vectors_alone_place_an_item_that_nobody_rated(cold_hybrid):
    dataset, model = cold_hybrid
    # The global mean gives 1.18.
    assert measure_rows(model, dataset.splits["test"])["rmse"] < 0.5


@pytest.mark.parametrize(
    ("task", "cold_items", "cold_target", "warm_target", "offset"),
    [
        ("ratings", range(66), 1, 0, 66 / 100),
        ("ratings", [0] * 66, 1, 0, 66 / 360),
        ("ratings", range(66), 1, 1, 0.1 * 66 / 100),
        ("labels", range(66), 0, 0.5, -2 * 66 / 100),
        ("ratings", [], 1, 1, 0),
    ],
    ids=["many items", "one item", "an error that warm items share", "labels", "no cold row"],
)
def test_the_cold_offset_is_the_damped_excess_residual(task, cold_items, cold_target, warm_target, offset):
    items = torch.tensor([*cold_items, *range(100, 370)])
    targets = torch.where(items < 100, float(cold_target), float(warm_target))
    found = estimate_cold_offset(TASKS[task].loss, torch.zeros(len(items)), targets, items, items < 100)
    assert found == pytest.approx(offset, abs=1e-5)


def test_cold_items_that_are_rated_higher_than_predicted_rise_and_a_refit_keeps_that(cold_hybrid):
    dataset, stored = cold_hybrid
    train, valid = dataset.splits["train"], dataset.splits["valid"]
    settings, context = replace(stored.settings, epochs=1, folds=2), FitContext(0, torch.device("cpu"))
    model, refit = (build_model("hybrid", dataset.features, settings) for _ in range(2))
    log = model.fit(train, replace(valid, target=valid.target + 3), context)
    refit.fit(train, None, replace(context, first_fit=log))
    # Three items are worth a little over a third of their residual.
    assert log["cold_offset"] == pytest.approx(1.1, abs=0.3)
    histories, items = dataset.histories(["train"]), torch.arange(N_ITEMS)
    shifted = refit.score_items(histories)[0]
    torch.testing.assert_close(refit.score_pairs(torch.zeros_like(items), items), shifted, atol=1e-3, rtol=0)
    refit.cold_offset.zero_()
    torch.testing.assert_close(shifted - refit.score_items(histories)[0], log["cold_offset"] * (items >= 24))


def test_the_maps_give_the_factors_that_fitting_gives_an_item_without_rows(cold_hybrid):
    dataset, _ = cold_hybrid
    rows, shape = dataset.splits["train"], (dataset.features.n_users, N_ITEMS)
    torch.manual_seed(0)
    content = ContentVectors.from_features(dataset.features, 16, torch.device("cpu"))
    targets = SparseMatrix(rows.user, rows.item, rows.target - 3 + torch.randn(len(rows)) / 2, shape)
    factors, maps = fit_meta_features(targets, targets.with_values(torch.ones(len(rows))), content, 16)
    mapped = torch.cat([item_map(content.items[24:]) for item_map in maps], dim=1)
    actual, expected = ((factors.users[:, None] * items) @ factors.readout for items in (mapped, factors.items[24:]))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_a_loaded_model_scores_a_new_item_as_its_twin_without_rows(cold_hybrid, tmp_path):
    (dataset, stored), twins = cold_hybrid, [27, 28, 29]
    stored.save(tmp_path)
    model = build_model("hybrid", dataset.features, stored.settings)
    model.load(tmp_path, torch.device("cpu"))
    extended, histories = model.with_new_items(with_twins(dataset.features, twins)), dataset.histories(["train"])
    before, after = model.score_items(histories), extended.score_items(histories)
    torch.testing.assert_close(after, torch.cat([before, before[:, twins]], dim=1), atol=1e-3, rtol=0)

    (tmp_path / "new_item_factors.npz").unlink()
    model.load(tmp_path, torch.device("cpu"))
    with pytest.raises(ModelError, match="earlier version"):
        model.with_new_items(extended.features)
