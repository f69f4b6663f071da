from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.stages.filter.steps import k_core_items, keep_k_core
from recmill import RecmillError
from tests.made_up import CSV, csv_text, manifest, prepare, prepare_own, ratings_csv, table, tags_csv, with_ids
from tests.pipeline.stages.interactions import by_user

LABELS = {"labels.enabled": True}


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


def test_the_k_core_of_a_click_log_counts_distinct_clicked_pairs_and_keeps_their_non_clicks(tmp_path):
    core = [(user, item, 1) for user in "ab" for item in "xy"]
    # Without z, c has one item left, and so on down the chain. Neither repeats nor non-clicks save d.
    chain = [("c", "x", 1), ("c", "z", 1), ("d", "y", 1), ("d", "y", 1), ("d", "x", 0)]
    files = {"interactions.csv": csv_text("user,item,label", [*core, *chain, ("a", "x", 0)])}
    result = prepare_own(tmp_path, files, {"filter.k_core": 2})
    assert sorted(with_ids(result).select("user_id", "item_id", "label").rows()) == [("a", "x", 0), *core]
    assert manifest(result)["dropped"]["filter"] == {"outside_k_core": 5}


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.sets(st.tuples(st.sampled_from("abcdef"), st.sampled_from("uvwxyz")), min_size=1), st.integers(1, 3))
def test_the_k_core_is_what_removing_one_pair_at_a_time_leaves(pairs, k):
    rows = pl.DataFrame(sorted(pairs), ["user_idx", "item_idx"], orient="row")
    while weak := [pair for pair in pairs if min(Counter(sum(pairs, ()))[name] for name in pair) < k]:
        pairs = pairs - {weak[0]}
    items = k_core_items(by_user(rows), pl.lit(True), k)
    assert set(keep_k_core(rows, items, pl.lit(True), k).rows()) == pairs
