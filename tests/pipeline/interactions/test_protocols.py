from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.interactions.negatives import sample_negatives
from pipeline.interactions.oversample import balance_classes
from pipeline.interactions.split import assign_splits
from pipeline.recipe import Split
from recmill import RecmillError
from tests.made_up import CSV, manifest, prepare, ratings_csv, table, tags_csv, with_ids

LABELS = {"labels.enabled": True}


def rng(seed=0):
    return np.random.default_rng(seed)


def positives(pairs, split="train"):
    rows = pl.DataFrame(sorted(pairs), {"user_idx": pl.Int32, "item_idx": pl.Int32}, orient="row")
    return rows.with_columns(split=split if isinstance(split, pl.Series) else pl.lit(split), label=1, sampled=False)


def test_min_positives_is_at_least_and_a_positive_is_above_the_threshold(tmp_path):
    files = CSV | {"ratings.csv": ratings_csv([(1, 1, 3.5), (1, 2, 5), (1, 3, 1), (2, 1, 4), (2, 2, 3), (2, 3, 1)])}
    result = prepare(tmp_path, files, LABELS | {"filter.min_positives": 2, "negatives.per_positive": 0})
    assert with_ids(result).select("user_id", "item_id", "label").rows() == [("1", "1", 1), ("1", "2", 1)]
    dropped = manifest(result)["dropped"]["filter"]
    assert (dropped["rating_not_above_threshold"], dropped["user_below_min_positives"]) == (3, 1)

    lower = prepare(tmp_path, files, LABELS | {"filter.min_positives": 2, "labels.threshold": 2})
    assert table(lower, "users").height == 2


def test_min_tagged_counts_movies_and_not_tags(tmp_path):
    files = {
        "ratings.csv": ratings_csv([(1, 1, 4), (1, 2, 4), (2, 1, 4), (2, 2, 4), (3, 1, 4)]),
        "tags.csv": tags_csv([(1, 1, "a"), (1, 9, "a"), (2, 1, "a"), (2, 1, "b"), (3, 1, "a"), (3, 2, "a")]),
    }
    result = prepare(tmp_path, CSV | files, {"filter.min_rated": 2, "filter.min_tagged": 2})
    assert table(result, "users")["user_id"].to_list() == ["1"]
    assert manifest(result)["dropped"]["filter"] == {"user_below_min_rated": 1, "user_below_min_tagged": 2}


def test_a_filter_that_leaves_nothing_is_named(tmp_path):
    with pytest.raises(RecmillError, match=r"left after filter\.min_rated"):
        prepare(tmp_path, CSV, {"filter.min_rated": 99})


@pytest.mark.parametrize(("pool", "drawn", "shortfall"), [("not-positive", ["2"], 0), ("unrated", [], 1)])
def test_a_low_rating_is_seen_and_only_the_default_pool_may_draw_it(tmp_path, pool, drawn, shortfall):
    files = CSV | {"ratings.csv": ratings_csv([(1, 1, 5), (1, 2, 1), (2, 2, 5)])}
    result = prepare(tmp_path, files, LABELS | {"negatives.pool": pool})
    assert table(result, "seen").rows() == [(0, 0), (0, 1), (1, 1)]
    assert with_ids(result).filter(user_id="1", sampled=True)["item_id"].to_list() == drawn
    assert manifest(result)["negatives"]["shortfall"] == shortfall


@pytest.mark.parametrize(("count", "expected"), [(10, (6, 2, 2)), (12, (7, 3, 2)), (2, (1, 1, 0)), (1, (1, 0, 0))])
def test_each_user_is_split_six_two_two(count, expected):
    rows = assign_splits(positives((user, item) for user in range(5) for item in range(count)), Split(), rng())
    for user in range(5):
        sizes = Counter(rows.filter(user_idx=user)["split"])
        assert (sizes["train"], sizes["valid"], sizes["test"]) == expected


def test_users_of_one_size_do_not_share_a_permutation():
    rows = assign_splits(positives((user, item) for user in range(200) for item in range(10)), Split(), rng())
    held_out = rows.filter(split="test")["item_idx"].value_counts()["count"]
    assert len(held_out) == 10
    assert held_out.max() < 60


def test_the_global_split_is_exact():
    split = Split(kind="global-ratio", valid=0.09, test=0.1)
    rows = assign_splits(positives((user, 0) for user in range(1000)), split, rng())
    assert Counter(rows["split"]) == {"train": 810, "valid": 90, "test": 100}


def test_a_positive_of_any_split_is_never_drawn():
    rows = positives([(0, 0), (0, 1)], pl.Series(["train", "test"]))
    assert sorted(sample_negatives(rows, rows, 5, 1.5, rng()).negatives["item_idx"]) == [2, 3, 4]


def test_a_user_who_likes_everything_is_counted_and_shown(tmp_path, caplog):
    result = prepare(tmp_path, CSV | {"ratings.csv": ratings_csv([(1, 1, 5), (1, 2, 5), (2, 1, 5)])}, LABELS)
    assert manifest(result)["negatives"] == {"drawn": 1, "shortfall": 2, "users_short": 1}
    assert "2 fewer than asked for" in caplog.text


def test_negatives_are_uniform_in_every_split():
    rows = positives([(user, item) for user in range(3000) for item in (0, 3)], pl.Series(["train", "test"] * 3000))
    counts = Counter(sample_negatives(rows, rows, 7, 1, rng()).negatives.select("split", "item_idx").rows())
    assert {item for _, item in counts} == {1, 2, 4, 5, 6}
    # 600 are expected, with a standard deviation of 22.
    assert all(510 < count < 690 for count in counts.values())


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 11)), min_size=1), st.integers(0, 3), st.integers(0, 99))
def test_the_sampler_keeps_its_promises(pairs, per_positive, seed):
    rows = assign_splits(positives(pairs), Split(), rng(seed))
    sample = sample_negatives(rows, rows, 12, per_positive, rng(seed))
    drawn = sample.negatives.select("user_idx", "item_idx").rows()
    assert len(set(drawn)) == len(drawn) == per_positive * len(pairs) - sample.shortfall
    assert not set(drawn) & pairs
    assert all(0 <= item < 12 for _, item in drawn)
    for user, count in Counter(user for user, _ in pairs).items():
        own = Counter(sample.negatives.filter(user_idx=user)["split"])
        assert own.total() == min(per_positive * count, 12 - count)
        if own.total() == per_positive * count:
            assert own == Counter(rows.filter(user_idx=user)["split"].to_list() * per_positive)


def test_oversampling_balances_the_training_rows_alone():
    rows = pl.DataFrame(
        {"rating": [4.0] * 7 + [1.0] * 3 + [2.0] * 20, "split": ["train"] * 10 + ["valid", "test"] * 10}
    )
    repeat = balance_classes(rows, rng())["repeat"].to_list()
    assert (repeat[:7], sorted(repeat[7:10]), repeat[10:]) == ([1] * 7, [2, 2, 3], [1] * 20)
