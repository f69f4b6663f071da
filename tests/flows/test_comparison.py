import numpy as np
import polars as pl
import pytest
from scipy import stats

from flows.jobs.benchmark.comparison import compare_rows, holm_correction
from recmodels.tasks import TASKS


def test_holm():
    assert holm_correction([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm_correction([0.9, 0.6]) == [1, 1]


@pytest.fixture
def compared(tmp_path):
    """The test figures by label, for runs of (label, the error of each user's one rating)."""

    def run(*errors_by_label):
        runs, files = [], []
        for number, (label, errors) in enumerate(errors_by_label):
            users, ratings = np.array(list(errors)), np.full(len(errors), 3.0)
            scores = ratings + list(errors.values())
            files.append(tmp_path / f"{number}.parquet")
            pl.DataFrame({"user_idx": users, "rating": ratings, "score": scores}).write_parquet(files[-1])
            metrics = {"test": TASKS["ratings"].measure(users, ratings, scores)}
            row = {"row": label, "model": "mf", "task": "ratings", "baseline": label != "ours", "published": {}}
            runs.append({**row, "metrics": metrics, "breakdown": {}, "tuned": {}})
        return {row.label: row.parts["test"] for row in compare_rows(runs, files, "test", list(metrics["test"]))}

    return run


def test_a_model_is_held_to_the_best_baseline_of_each_metric(compared):
    even, uneven = dict.fromkeys(range(8), 0.5), dict.fromkeys(range(8), 0.1) | {0: 2.0}
    ours = {user: 0.4 - user / 100 for user in range(8)}
    metrics = compared(("even", even), ("uneven", uneven), ("ours", ours))["ours"]
    rmse, mae = metrics["rmse"], metrics["mae"]
    assert (rmse.against, rmse.users, rmse.users_better) == ("even", 8, 8)
    # Of the 256 ways to sign eight differences, two are as one-sided. Holm counts RMSE, MAE and NDCG.
    assert (rmse.p, rmse.p_holm) == pytest.approx((2 / 256, 6 / 256))
    assert (mae.against, mae.users_better) == ("uneven", 1)
    assert mae.improvement == pytest.approx(1 - 0.365 / 0.3375)
    assert metrics["ndcg@10"].p == 1


def test_the_best_value_and_significance_follow_each_metrics_direction(compared):
    def rmse(ours):
        rows = compared(("baseline", dict.fromkeys(range(20), 0.5)), ("ours", ours))
        return rows["baseline"]["rmse"].best, rows["ours"]["rmse"].best, rows["ours"]["rmse"].significantly

    lower = {user: 0.4 - user / 100 for user in range(20)}
    assert rmse(lower) == (False, True, "better")
    assert rmse({user: 1 - error for user, error in lower.items()}) == (True, False, "worse")
    # Nearly all users are better served, but one large error makes the RMSE worse.
    assert rmse(lower | {0: 2.0}) == (True, False, None)


def test_a_user_is_one_pair_however_many_runs_there_are(compared):
    metrics = compared(
        ("baseline", {0: 1.0, 1: 1.0, 5: 1.0}),
        ("ours", {0: 0.1, 1: 0.9, 5: 0.5}),
        ("baseline", {0: 1.0, 1: 1.0, 7: 1.0}),
        ("ours", {0: 1.5, 1: 1.5, 7: 0.6}),
    )["ours"]
    assert (metrics["mae"].runs, metrics["mae"].users, metrics["mae"].users_better) == (2, 4, 3)


def test_lists_get_scipys_intervals_and_paired_t_tests_with_one_seed(tmp_path):
    rng = np.random.default_rng(0)
    base = rng.random(50)
    ndcg = {"baseline": base, "better": base + rng.normal(0.03, 0.05, 50), "same": base + rng.normal(0, 0.05, 50)}
    runs, files = [], []
    for label, values in ndcg.items():
        test = pl.DataFrame({"split": "test", "user_idx": np.arange(50), "ndcg@5": values})
        valid = test.with_columns(pl.col("ndcg@5") * 0, split=pl.lit("valid"))
        files.append(tmp_path / f"{label}.parquet")
        # Users are paired by their index, and not by their place in the file.
        pl.concat([valid, test]).sample(fraction=1, shuffle=True, seed=len(files)).write_parquet(files[-1])
        row = {"row": label, "model": "mf", "task": "ranking", "baseline": label == "baseline", "published": {}}
        runs.append(
            {**row, "metrics": {"test": {"ndcg@5": values.mean(), "coverage@5": 0.5}}, "breakdown": {}, "tuned": {}}
        )
    _, better, same = (row.parts["test"] for row in compare_rows(runs, files, "test", ["ndcg@5", "coverage@5"]))

    interval = stats.ttest_1samp(ndcg["better"], 0).confidence_interval()
    assert (better["ndcg@5"].low, better["ndcg@5"].high) == pytest.approx(tuple(interval), rel=1e-5)
    p_better, p_same = (stats.ttest_rel(ndcg[label], base).pvalue for label in ("better", "same"))
    assert (better["ndcg@5"].p_holm, same["ndcg@5"].p_holm) == pytest.approx((2 * p_better, p_same), rel=1e-3)
    assert (better["ndcg@5"].significantly, same["ndcg@5"].significantly) == ("better", None)
    assert (better["coverage@5"].p, better["coverage@5"].low) == (None, None)
