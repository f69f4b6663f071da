import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from recmodels.data.dataset import Dataset, Features, Interactions
from recmodels.errors import ModelError
from recmodels.evaluation.evaluate import evaluate_recommender
from recmodels.evaluation.significance import confidence_interval, paired_test
from recmodels.recommender import LIST_TASKS, Recommender
from recmodels.registry import settings_for
from recmodels.settings import Settings
from recmodels.tasks import TASKS


class FixedScores(Recommender):
    tasks = LIST_TASKS
    fit = score_pairs = save = load = None

    def score_items(self, histories):
        self.calls.append([histories[position].tolist() for position in range(len(histories))])
        return self.scores[histories.users]


def model_and_dataset(scores, cutoffs="10,20", **splits):
    """Each split has a list of items for each user."""

    def rows(items_by_user, first_row):
        user, item = torch.tensor([(user, item) for user, items in enumerate(items_by_user) for item in items]).T
        ones = torch.ones_like(user)
        return Interactions(first_row + torch.arange(len(user)), user, item, ones.float(), ones, ones == 0)

    features = Features(TASKS["next-item"], *scores.shape, 1, 1.0, 1.0, 1.0)
    model = FixedScores(features, Settings(cutoffs=cutoffs))
    model.scores, model.calls = scores.float(), []
    return model, Dataset(features, {name: rows(splits[name], 1000 * n) for n, name in enumerate(splits)})


def evaluate(model, dataset):
    return evaluate_recommender(model, dataset, model.settings, 0, {})


def by_index(n_users, n_items=30):
    return -torch.arange(n_items).expand(n_users, -1)


def test_the_metrics_are_those_of_rectools():
    # benchmarks/peers/rectools_metrics.py wrote the file.
    case = json.loads(Path(__file__).with_name("rectools_metrics.json").read_text())
    scores = torch.zeros(len(case["lists"]), case["n_items"])
    scores.scatter_(1, torch.tensor(case["lists"]), torch.arange(20.0, 0, -1).expand(len(scores), -1))
    model, dataset = model_and_dataset(scores, "1,5", train=case["histories"], valid=case["held_out"])
    results = evaluate(model, dataset).results
    assert results["metrics"] == {"valid": pytest.approx(case["metrics"], abs=1e-9)}
    assert model.task.measure_trial(model, *dataset.splits.values()) == results["metrics"]["valid"]
    assert model.task.validate(model, *dataset.splits.values()).items() <= results["metrics"]["valid"].items()


def test_each_split_is_scored_once_from_the_earlier_splits_whose_items_are_left_out():
    model, dataset = model_and_dataset(by_index(2), train=[[3, 0], [1]], valid=[[2], []], test=[[1], [0, 29]])
    evaluation = evaluate(model, dataset)
    assert model.calls == [[[3, 0]], [[3, 0, 2], [1]]]
    metrics = evaluation.results["metrics"]
    # The test item is ahead of the validation item.
    assert metrics["valid"]["ndcg@10"] == pytest.approx(1 / math.log2(3))
    assert metrics["test"]["recall@20"] == (1 + 1 / 2) / 2
    lists = evaluation.predictions.to_pydict()
    assert (lists["item_idx"][:3], lists["rank"][:3], lists["hit"][:3]) == ([1, 4, 5], [1, 2, 3], [True, False, False])
    assert evaluation.user_metrics.select(["split", "user_idx", "recall@10"]).to_pydict() == {
        "split": ["valid", "test", "test"],
        "user_idx": [0, 0, 1],
        "recall@10": [1, 1, 0.5],
    }


@pytest.mark.parametrize(("n_items", "mrr"), [(30, 0), (8, 1 / 7)])
@pytest.mark.parametrize("score", [0, -math.inf])
def test_a_held_out_item_loses_every_tie(n_items, mrr, score):
    model, dataset = model_and_dataset(torch.full((1, n_items), score), train=[[5]], valid=[[0]])
    assert evaluate(model, dataset).results["metrics"]["valid"]["mrr@20"] == pytest.approx(mrr)


def test_an_item_that_the_user_had_before_cannot_be_found_and_still_counts():
    model, dataset = model_and_dataset(by_index(1), train=[[0]], valid=[[0, 1, 1]])
    assert evaluate(model, dataset).results["metrics"]["valid"]["recall@10"] == 1 / 2


@pytest.mark.parametrize(("repeats", "recall", "mrr"), [(None, 2 / 3, 1), (False, 1, 1), (True, 1, 1 / 2)])
def test_only_targets_count_and_are_left_out_as_the_rule_for_repeats_says(repeats, recall, mrr):
    # The user has bought 0 and 1 and viewed 2, and goes on to buy 1, 2 and 4 and to view 29.
    model, dataset = model_and_dataset(by_index(1), train=[[0, 1, 2]], valid=[[1, 2, 4, 29]])
    is_target = {"train": [True, True, False], "valid": [True, True, True, False]}
    splits = {name: replace(rows, is_target=torch.tensor(is_target[name])) for name, rows in dataset.splits.items()}
    dataset = Dataset(replace(dataset.features, repeats=repeats), splits)
    metrics = evaluate(model, dataset).results["metrics"]["valid"]
    assert (metrics["recall@10"], metrics["mrr@10"]) == (recall, mrr)


def test_the_breakdown_counts_only_its_own_rows():
    # User 2 and the items 0 and from 25 have no training row.
    splits = {"train": [[1], [*range(2, 25)], []], "valid": [[], [], [0]], "test": [[3, 27], [], [1]]}
    breakdown = evaluate(*model_and_dataset(by_index(3), **splits)).results["breakdown"]
    assert {name: (part["rows"], part["users"], part["mrr@10"]) for name, part in breakdown.items()} == {
        "warm": (1, 1, 1 / 3),
        "cold": (2, 2, 1 / 2),
        "warm_users": (2, 1, 1 / 3),
        "cold_users": (1, 1, 1),
        "cold_items": (1, 1, 0),
        "among_cold_items": (1, 1, 1 / 4),
    }


def test_only_a_model_that_clearly_beats_popularity_gets_no_warning():
    splits = {"train": [[user % 25] for user in range(50)], "valid": [[29 - user % 2] for user in range(50)]}
    good, bad = (evaluate(*model_and_dataset(sign * by_index(50), **splits)).results for sign in (-1, 1))
    assert good["warnings"] == []
    assert good["against_popularity"]["valid"]["mrr@10"]["difference"] == 3 / 4
    assert good["intervals"]["valid"]["mrr@10"] == pytest.approx([0.6782, 0.8218], abs=1e-4)
    assert "no better than popularity, within the noise of 50 validation users" in bad["warnings"][0]


@pytest.mark.parametrize("n_users", [2, 3, 12, 100_000])
def test_intervals_and_paired_tests_are_those_of_scipy(n_users):
    own, other = np.random.default_rng(0).random((2, n_users)) + np.array([[0.003], [0]])
    expected = stats.ttest_rel(own, other)
    found = paired_test(own, other)
    assert [found["p"], found["low"], found["high"]] == pytest.approx(
        [expected.pvalue, *expected.confidence_interval()], rel=1e-3
    )
    assert paired_test(own, own) == {"difference": 0, "low": 0, "high": 0, "p": 1}
    assert confidence_interval(np.ones(n_users)) == [1, 1]


def test_early_stopping_ranks_for_the_same_sample_each_epoch_and_tuning_for_all(monkeypatch):
    monkeypatch.setattr("recmodels.evaluation.lists.MAX_EPOCH_USERS", 4)
    model, dataset = model_and_dataset(by_index(9), train=[[user] for user in range(9)], valid=[[20]] * 9)
    for measure in (model.task.validate, model.task.validate, model.task.measure_trial):
        measure(model, *dataset.splits.values())
    assert model.calls[0] == model.calls[1]
    assert [*map(len, model.calls)] == [4, 4, 9]


def test_lists_are_the_same_in_blocks_of_any_size(monkeypatch):
    scores = torch.randint(4, (7, 30), generator=torch.Generator().manual_seed(0))
    splits = {name: [[first + user] for user in range(7)] for name, first in (("train", 0), ("valid", 9), ("test", 4))}
    model, dataset = model_and_dataset(scores, **splits)
    whole = evaluate(model, dataset)
    monkeypatch.setattr(type(model.task), "users_per_block", lambda *_: 2)
    assert evaluate(model, dataset) == whole


@pytest.mark.parametrize("given", ["50, 5", [5, 50], (50, 10, 5), "[5,50]"])
def test_cutoffs_are_written_in_one_way(given):
    assert settings_for("popularity", {"cutoffs": given}).cutoffs == "5,10,20,50"


@pytest.mark.parametrize("given", ["", "0", "5.5", "ten", "5,,10", 1001, True])
def test_other_cutoffs_are_refused(given):
    with pytest.raises(ModelError, match="whole numbers from 1 to 1000"):
        settings_for("popularity", {"cutoffs": given})
