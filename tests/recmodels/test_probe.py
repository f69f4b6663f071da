from dataclasses import replace

import numpy as np
import pytest
import torch

from recmodels.data.dataset import Features, Interactions
from recmodels.errors import ModelError
from recmodels.evaluation import probe_folds
from recmodels.evaluation.probe import probe_vectors
from recmodels.evaluation.probe_folds import make_folds
from recmodels.evaluation.probe_table import probe_dataset
from recmodels.evaluation.significance import two_way_interval
from recmodels.tasks import find_task
from tests.recmodels.planted import write_planted, write_planted_lists

N_USERS, N_ITEMS, N_GROUPS = 36, 300, 6
FEATURES = Features(find_task("ranking"), N_USERS, N_ITEMS, 0, 1.0, 1.0, 1.0)
GROUP = torch.arange(N_ITEMS) % N_GROUPS


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def planted_rows(is_cold):
    """Return training and validation rows in which users mostly choose the items of their own group."""
    rng = np.random.default_rng(0)
    user, item = (grid.ravel() for grid in np.mgrid[:N_USERS, :N_ITEMS])
    is_chosen = rng.random(len(user)) < np.where(user % N_GROUPS == item % N_GROUPS, 0.6, 0.02)
    is_valid = item >= 200 if is_cold else rng.random(len(user)) < 0.3
    ones = torch.ones(len(user))
    rows = Interactions(torch.arange(len(user)), torch.tensor(user), torch.tensor(item), ones, ones, ones == 0)
    return [rows.select(torch.tensor(is_chosen & part)) for part in (~is_valid, is_valid)]


def probe(vectors, is_cold=True):
    return probe_vectors(vectors, *make_folds(*planted_rows(is_cold), FEATURES, 0), combined=list(vectors))


def literal_probe(vectors, penalty, train, valid, parts):
    """Fit a regression and sort a list for one user at a time, and return the mean NDCG and recall at 20."""
    train, valid = (set(zip(rows.user.tolist(), rows.item.tolist(), strict=True)) for rows in (train, valid))
    vectors, found = vectors.to_dense().double().numpy(), []
    for cold in parts:
        learned = sorted({item for _, item in train} - set(cold))
        x = vectors[learned] - vectors[learned].mean(axis=0)
        for user in range(N_USERS):
            if not (wanted := {item for item in cold if (user, item) in valid}):
                continue
            y = np.array([float((user, item) in train) for item in learned])
            weights = np.linalg.solve(x.T @ x + penalty * (x**2).sum(axis=0).mean() * np.eye(x.shape[1]), x.T @ y)
            order = sorted((-(vectors[i] * weights).sum(), i in wanted) for i in cold if (user, i) not in train)
            gains = [1 / np.log2(rank + 2) for rank, (_, is_hit) in enumerate(order[:20]) if is_hit]
            ideal = sum(1 / np.log2(rank + 2) for rank in range(min(len(wanted), 20)))
            found.append((sum(gains) / ideal, len(gains) / len(wanted)))
    return np.mean(found, axis=0)


@pytest.mark.parametrize("is_cold", [True, False])
def test_the_probe_is_a_ridge_regression_for_each_user(is_cold):
    train, valid = planted_rows(is_cold)
    parts = [fold.cold_items.tolist() for fold in make_folds(train, valid, FEATURES, 0)[1]]
    items = valid.item if is_cold else torch.cat([train.item, valid.item])
    assert len(parts) == (1 if is_cold else 5)
    assert sorted(item for part in parts for item in part) == items.unique().tolist()
    # Many items share their sparse vector, so their scores tie.
    sparse = torch.cat([torch.eye(N_GROUPS)[GROUP], (noise(N_ITEMS, 2) > 1).float()], dim=1).to_sparse()
    vectors = {"dense": 3 + torch.eye(N_GROUPS)[GROUP] + noise(N_ITEMS, N_GROUPS), "sparse": sparse}
    result = probe(vectors, is_cold)
    for kind, matrix in vectors.items():
        found = [result.estimate(kind, metric)["mean"] for metric in ("ndcg@20", "recall@20")]
        assert found == pytest.approx(literal_probe(matrix, result.penalties[kind], train, valid, parts), abs=1e-4)


def test_a_planted_signal_is_found_at_any_scale_and_halves_of_it_add_up():
    signal = torch.eye(N_GROUPS)[GROUP] + 0.1 * noise(N_ITEMS, N_GROUPS)
    result = probe({"signal": signal, "tiny": signal * 1e-6, "noise": noise(N_ITEMS, 8)})
    assert result.estimate("signal", "ndcg@20", "noise")["low"] > 0.3
    assert result.estimate("tiny", "ndcg@20") == pytest.approx(result.estimate("signal", "ndcg@20"), abs=1e-3)
    halves = probe({"first": signal[:, :3], "second": signal[:, 3:]})
    assert min(halves.estimate("all together", "ndcg@20", half)["low"] for half in ("first", "second")) > 0


def test_vectors_that_tell_no_items_apart_find_nothing():
    result = probe({"zeros": torch.zeros(N_ITEMS, 3), "same": torch.full((N_ITEMS, 3), 0.3)})
    assert [result.estimate(kind, "recall@20")["mean"] for kind in result.values] == [0, 0, 0]


def test_vectors_that_only_know_the_training_rows_of_other_items_are_at_chance():
    result = probe({"ids": torch.eye(N_ITEMS).to_sparse(), "noise": noise(N_ITEMS, 8)}, is_cold=False)
    assert result.estimate("ids", "ndcg@20", "noise")["low"] < 0


def test_no_validation_row_chooses_a_penalty():
    train, valid = planted_rows(is_cold=False)
    one, other = (make_folds(train, rows, FEATURES, 0)[0] for rows in (valid, replace(valid, item=valid.item.flip(0))))
    assert one.cold_items.tolist() == other.cold_items.tolist()
    assert one.wanted.users.tolist() == other.wanted.users.tolist()
    pairs = zip(one.wanted.users[one.wanted.rows].tolist(), one.cold_items[one.wanted.items].tolist(), strict=True)
    assert set(pairs) <= set(zip(train.user.tolist(), train.item.tolist(), strict=True))


def test_a_large_dataset_is_sampled_and_a_tiny_one_refused(monkeypatch):
    for name, limit in (("MAX_LEARNED_ITEMS", 100), ("MAX_COLD_ITEMS", 30), ("MAX_USERS", 9)):
        monkeypatch.setattr(probe_folds, name, limit)
    train, valid = planted_rows(is_cold=False)
    folds = make_folds(train, valid, FEATURES, 0)[1]
    assert [(len(fold.learned_items), len(fold.cold_items), len(fold.wanted)) for fold in folds] == [(100, 30, 9)] * 5
    with pytest.raises(ModelError, match="too few positives"):
        make_folds(train, valid.select(valid.user == 0), FEATURES, 0)


def test_the_interval_covers_the_truth_when_users_and_items_both_vary():
    rng, (users, items) = np.random.default_rng(0), (grid.ravel() for grid in np.mgrid[:40, :30])
    covered = []
    for _ in range(400):
        values = rng.normal(size=40)[users] + rng.normal(size=30)[items] + rng.normal(size=len(users))
        low, high = two_way_interval(values, rng.uniform(0.5, 1.5, len(users)), users, items)
        covered.append(low < 0 < high)
    assert 0.93 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("task", ["labels", "ratings", "ranking", "next-item"])
def test_every_task_is_probed_by_its_positives_and_without_its_test_rows(tmp_path, task):
    def scramble_test_rows(tables):
        rows = tables["interactions.parquet"]
        rows["item_idx"] = np.where(np.array(rows["split"]) == "test", 7, rows["item_idx"])

    write = write_planted if task in ("labels", "ratings") else write_planted_lists
    tfidf = {"tfidf": noise(30, 4)}
    results = probe_dataset(write(tmp_path / "one", task), tfidf, 0)
    assert results == probe_dataset(write(tmp_path / "other", task, scramble_test_rows), tfidf, 0)
    rows = {row["name"]: row for row in results["vectors"]}
    assert rows["bert"]["against_tfidf"]["low"] > 0.1
    assert [(rows[name]["dimension"], rows[name]["items_without_vector"]) for name in ("bert", "attributes")] == [
        (6, 1),
        (6, 2),
    ]
