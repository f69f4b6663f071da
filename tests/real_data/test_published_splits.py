"""Each benchmark's archive gives the users, items and rows that its paper states."""

import pytest

import recmill

pytestmark = pytest.mark.real_data


@pytest.mark.parametrize(
    ("recipe", "users", "items", "rows", "test_rows"),
    [
        ("gowalla", 29_858, 40_981, 1_027_370, 217_242),
        ("ml-1m-top-n", 5_949, 2_810, 571_531, 116_671),
        ("beauty", 22_363, 12_101, 198_502, 22_363),
        ("ml-1m-sequences", 6_040, 3_416, 999_611, 6_040),
        ("ml-100k-u1", 943, 1_682, 100_000, 20_000),
    ],
)
def test_the_published_counts(data, tmp_path, recipe, users, items, rows, test_rows):
    dataset = recmill.open_dataset(recmill.prepare(recipe, source=data / f"{recipe}.zip", data_dir=tmp_path))
    splits = dataset.manifest["splits"]
    assert (dataset.n_users, dataset.n_items, sum(splits.values()), splits["test"]) == (users, items, rows, test_rows)
    valid_rows = users if dataset.task == "next-item" else pytest.approx((rows - test_rows) / 10, rel=0.03)
    assert splits["valid"] == valid_rows
    assert dataset.manifest["audit"]["warnings"] == []


@pytest.mark.parametrize(("model", "ndcg"), [("item-knn", 0.290), ("ease", 0.336), ("ials", 0.320)])
def test_the_classic_models_reach_the_published_figures(data, tmp_path, model, ndcg):
    trained = recmill.train("ml-1m-top-n", model=model, source=data / "ml-1m-top-n.zip", data_dir=tmp_path)
    assert trained.metrics["test"]["ndcg@10"] >= ndcg


@pytest.mark.parametrize(("task", "rival"), [("ranking", "ease"), ("next-item", "linear-next")])
def test_the_hybrid_leads_on_lists(data, tmp_path, task, rival):
    # SASRec would take most of the time, and the hybrid must lead without it too.
    settings = {"task": task, "imdb.enabled": False, "train.max_tokens": 0}
    options = {"source": data / "ml-100k.zip", "data_dir": tmp_path, "settings": settings}
    ours, theirs = (recmill.train("ml-100k", model=model, **options).metrics["test"] for model in ("hybrid", rival))
    assert ours["ndcg@10"] > 1.02 * theirs["ndcg@10"]
