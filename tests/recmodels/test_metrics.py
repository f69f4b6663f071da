import itertools

import numpy as np
import pytest
from sklearn import metrics as reference

from recmodels.evaluation.metrics import auc, ndcg
from recmodels.tasks import TASKS


@pytest.mark.parametrize("labels", sorted(set(itertools.permutations([1, 0, 0]))))
def test_tied_scores_share_their_ranks(labels):
    assert ndcg([7] * 3, labels, [0.5] * 3, k=3).mean == pytest.approx(0.71031, abs=1e-5)
    assert auc([7] * 3, labels, [0.5] * 3).mean == 0.5


def test_the_ideal_ranking_holds_the_relevant_items_that_were_missed():
    assert ndcg([7] * 4, [1, 0, 0, 1], [4, 3, 2, 1], k=3).mean == pytest.approx(0.61315, abs=1e-5)


def test_a_user_with_one_class_is_skipped_and_counted():
    found = auc([1, 1, 2, 2], [1, 1, 1, 0], [0.1, 0.2, 0.9, 0.3])
    assert (found.mean, found.users, found.skipped) == (1, 1, 1)


def test_a_user_with_nothing_relevant_is_skipped_and_counted():
    found = ndcg([1, 1, 2], [0, 0, 1], [0.1, 0.2, 0.3], k=5)
    assert (found.mean, found.users, found.skipped) == (1, 1, 1)


def mean_ndcg(users, gains, scores, k):
    return np.mean([reference.ndcg_score([gains[users == u]], [scores[users == u]], k=k) for u in np.unique(users)])


@pytest.mark.parametrize("decimals", [1, 9])
def test_metrics_equal_scikit_learns(decimals):
    rng = np.random.default_rng(decimals)
    users, scores = rng.integers(30, size=900), rng.random(900).round(decimals)
    labels, ratings = (rng.random(900) < 0.1 + 0.8 * scores).astype(int), rng.integers(1, 11, 900) / 2
    assert TASKS["labels"].measure(users, labels, scores) == pytest.approx(
        {
            "auc": reference.roc_auc_score(labels, scores),
            "logloss": reference.log_loss(labels, scores),
            "ndcg@5": mean_ndcg(users, labels, scores, 5),
            "ndcg@10": mean_ndcg(users, labels, scores, 10),
        }
    )
    assert TASKS["ratings"].measure(users, ratings, 5 * scores) == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(ratings, 5 * scores),
            "mae": reference.mean_absolute_error(ratings, 5 * scores),
            "ndcg@10": mean_ndcg(users, ratings, scores, 10),
        }
    )
    by_user = [reference.roc_auc_score(labels[users == u], scores[users == u]) for u in range(30)]
    assert auc(users, labels, scores).mean == pytest.approx(np.mean(by_user))
