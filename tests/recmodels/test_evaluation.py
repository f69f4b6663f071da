import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from recmodels.data.dataset import Dataset, Features, Interactions
from recmodels.evaluation.catalogue import CatalogueEvaluator, affordable_users
from recmodels.evaluation.held_out import measure_warm_and_cold
from recmodels.models.baselines.popularity import Popularity
from recmodels.settings import Settings
from recmodels.tasks import TASKS


def dataset_of(task, **splits):
    """Rows are (user, item, target), among 3 users and 30 items. A label of 0 is a drawn negative."""

    def rows(triples):
        user, item, target = torch.tensor(triples).T
        return Interactions(torch.arange(len(user)), user, item, target.float(), torch.ones_like(user), target == 0)

    features = Features(TASKS[task], 3, 30, len(splits["train"]), 3.0, 1.0, 5.0)
    return Dataset(features, {name: rows(triples) for name, triples in splits.items()})


def scoring(dataset, by_item):
    model = Popularity(dataset.features, Settings())
    model.by_item = by_item.float()
    return model


def over_catalogue(model, dataset, max_users, seed):
    return CatalogueEvaluator(dataset, max_users, seed).measure(model, ["test"]).get("catalogue", {})


def test_only_training_and_validation_positives_are_masked():
    dataset = dataset_of(
        "labels", train=[(0, 0, 1), (0, 1, 0)], valid=[(0, 2, 1)], test=[(0, 3, 1), (0, 13, 1), (0, 29, 1), (1, 4, 0)]
    )
    metrics = over_catalogue(scoring(dataset, -torch.arange(30)), dataset, 1000, seed=0)
    # Item 3 is second, after the negative, item 13 twelfth, and item 29 twenty-eighth.
    ideal = 1 + 1 / math.log2(3) + 1 / 2
    assert metrics == pytest.approx(
        {
            "users": 1,
            "all_users": 1,
            "recall@10": 1 / 3,
            "recall@20": 2 / 3,
            "ndcg@10": 1 / math.log2(3) / ideal,
            "ndcg@20": (1 / math.log2(3) + 1 / math.log2(13)) / ideal,
        }
    )


def test_a_model_with_one_score_for_all_gets_what_chance_would():
    dataset = dataset_of("labels", train=[(1, 0, 1)], valid=[(1, 1, 1)], test=[(0, 0, 1)])
    metrics = over_catalogue(scoring(dataset, torch.zeros(30)), dataset, 1000, seed=0)
    assert metrics["recall@10"] == pytest.approx(10 / 30)


def test_ratings_count_as_liked_above_the_mean_and_are_ranked_unclipped():
    dataset = dataset_of("ratings", train=[(0, 0, 1)], valid=[(0, 1, 2)], test=[(0, 2, 4), (0, 29, 3)])
    metrics = over_catalogue(scoring(dataset, 100 - torch.arange(30)), dataset, 1000, seed=0)
    assert (metrics["recall@10"], metrics["ndcg@10"]) == (1, 1)


@pytest.mark.parametrize("uses_histories", [False, True])
def test_validation_items_are_ranked_with_only_the_training_items_masked(monkeypatch, uses_histories):
    monkeypatch.setattr(Popularity, "uses_histories", uses_histories)
    dataset = dataset_of("labels", train=[(0, 0, 1)], valid=[(0, 2, 1), (1, 0, 1)], test=[(0, 1, 1), (2, 29, 1)])
    found = CatalogueEvaluator(dataset, 3, seed=0).measure(scoring(dataset, -torch.arange(30)), ["valid", "test"])
    # User 0's test item is ahead of their validation item, and user 1's is first.
    assert found["valid_catalogue"]["ndcg@10"] == pytest.approx((1 / math.log2(3) + 1) / 2)
    assert found["catalogue"]["ndcg@10"] == pytest.approx(1 / 2)


@pytest.mark.parametrize(("max_users", "users"), [(2, (2, 3)), (9, (3, 3)), (0, (None, None))])
def test_a_sample_of_users_is_stated(max_users, users):
    dataset = dataset_of("labels", train=[(0, 0, 1)], valid=[(0, 1, 1)], test=[(user, 2, 1) for user in range(3)])
    found = over_catalogue(scoring(dataset, torch.zeros(30)), dataset, max_users, seed=0)
    assert (found.get("users"), found.get("all_users")) == users


@pytest.mark.parametrize(("n_items", "epochs", "users"), [(1000, 11, 30_000), (1000, 9, 1000), (100_000, 9, 200)])
def test_all_users_are_ranked_if_that_costs_less_than_training(monkeypatch, n_items, epochs, users):
    monkeypatch.setattr(Popularity, "scoring_cost", 1 / 3)
    # With 1,000 items, ranking costs as much as 10 epochs.
    features = Features(TASKS["labels"], 30_000, n_items, 1_000_000, 0.5, 0.0, 1.0)
    assert affordable_users(Popularity(features, Settings()), epochs) == users


def test_a_history_is_ordered_by_fractions_of_a_second():
    dataset = dataset_of("labels", train=[(0, item, 1) for item in range(3)])
    rows = replace(dataset.splits["train"], timestamp=torch.tensor([8, 8, 7]), nanosecond=torch.tensor([5, 2, 9]))
    assert replace(dataset, splits={"train": rows}).histories(["train"])[0].tolist() == [2, 1, 0]


def test_a_refit_drops_a_drawn_negative_that_became_a_positive():
    dataset = dataset_of("labels", train=[(0, 0, 1), (0, 1, 0), (0, 2, 0)], valid=[(1, 2, 1)], test=[(0, 1, 1)])
    rows = dataset.with_all_rows_in_training().splits["train"]
    assert torch.stack([rows.user, rows.item, rows.target], 1).tolist() == [[0, 0, 1], [0, 2, 0], [1, 2, 1], [0, 1, 1]]


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([1, 5, 3], (1 + 5 / math.log2(3) + 3 / 2) / (5 + 3 / math.log2(3) + 1 / 2)),
        # Both become the gains 0, 4 and 2.
        ([-2, 2, 0], (4 / math.log2(3) + 2 / 2) / (4 + 2 / math.log2(3))),
        ([-5, -1, -3], (4 / math.log2(3) + 2 / 2) / (4 + 2 / math.log2(3))),
        ([0, 0, 0], 1),
        ([-1, -1, -1], 1),
    ],
)
def test_ndcg_lies_between_0_and_1_on_any_rating_scale(ratings, expected):
    found = TASKS["ratings"].measure(np.zeros(3, int), np.array(ratings), np.array([3.0, 2.0, 1.0]))
    assert found["ndcg@10"] == pytest.approx(expected)


def test_a_drawn_negative_does_not_make_an_item_warm():
    test = [(0, 1, 1), (1, 0, 0), (0, 2, 0), (2, 0, 0)]
    dataset = dataset_of("labels", train=[(0, 0, 1), (1, 1, 1), (1, 2, 0)], valid=[(0, 5, 1)], test=test)
    metrics = measure_warm_and_cold(dataset, np.array([0.9, 0.2, 0.5, 0.5]), dataset)
    assert (metrics["warm"]["rows"], metrics["warm"]["auc"]) == (2, 1)
    # With no positive among them, the cold rows have no AUC.
    assert metrics["cold"] == pytest.approx({"rows": 2, "logloss": math.log(2)})
