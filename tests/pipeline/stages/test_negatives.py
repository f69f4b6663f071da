from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.config.recipe_file import built_in_recipes, load_recipe
from pipeline.partitioned import Partitioned, value_counts
from pipeline.stages.negatives.builder import joint_sampler, sampler_by_split
from pipeline.stages.negatives.sampler import ItemSampler
from pipeline.stages.split.assignment import assign_splits
from pipeline.stages.split.stage import SplitSettings
from tests.made_up import CSV, csv_text, manifest, prepare, prepare_own, ratings_csv, table, with_ids
from tests.pipeline.stages.interactions import positives, rng

LABELS = {"labels.enabled": True}
SAMPLINGS = st.sampled_from(["uniform", "popularity"])


SPLIT_ROWS = st.dictionaries(
    st.tuples(st.integers(0, 4), st.integers(0, 14)), st.sampled_from(["train", "valid", "test"]), min_size=1
)


def sample_at_once(make_sampler, rows, *settings):
    return make_sampler(value_counts(rows, "item_idx", "split", "label"), *settings)(rows, None)


def draw(rows, n_items, per_positive, seed=0, kind="user-ratio", sampling="uniform", sampler=sampler_by_split):
    """A last user's logged negatives put `n_items` items into the training rows."""
    catalogue = positives((10**6, item) for item in range(n_items)).with_columns(label=0)
    rows = pl.concat([rows.cast({"split": pl.String}), catalogue])
    return sample_at_once(sampler, rows, per_positive, kind, sampling, None, seed)


def split_rows(splits):
    return positives(splits, pl.Series([split for _, split in sorted(splits.items())]))


@pytest.mark.parametrize(("pool", "drawn", "shortfall"), [("not-positive", ["2"], 0), ("unrated", [], 1)])
def test_a_low_rating_is_seen_and_only_the_default_pool_may_draw_it(tmp_path, pool, drawn, shortfall):
    files = CSV | {"ratings.csv": ratings_csv([(1, 1, 5), (1, 2, 1), (2, 2, 5)])}
    result = prepare(tmp_path, files, LABELS | {"negatives.pool": pool})
    assert table(result, "seen").rows() == [(0, 0), (0, 1), (1, 1)]
    assert with_ids(result).filter(user_id="1", sampled=True)["item_id"].to_list() == drawn
    assert manifest(result)["negatives"]["shortfall"] == shortfall


def test_a_split_avoids_its_own_positives_and_the_earlier_ones_only():
    drawn = draw(split_rows({(0, 0): "train", (0, 1): "valid", (0, 2): "test"}), 4, 9).negatives
    by_split = {split: sorted(rows["item_idx"]) for (split,), rows in drawn.group_by("split")}
    assert by_split == {"train": [1, 2, 3], "valid": [2, 3], "test": [3]}


def test_the_papers_sampler_never_draws_a_positive_of_any_split():
    rows = split_rows({(0, 0): "train", (0, 1): "test"})
    assert sorted(draw(rows, 5, 1.5, sampler=joint_sampler).negatives["item_idx"]) == [2, 3, 4]


def test_only_the_gmcf_papers_recipes_avoid_held_out_rows():
    avoiding = [name for name in built_in_recipes() if load_recipe(name).negatives.avoid_held_out]
    assert avoiding == ["book-crossing-gmcf", "ml-1m-gmcf", "taobao-gmcf"]


@pytest.mark.parametrize("chosen", [{}, {"negatives.pool": "unrated", "negatives.sampling": "popularity"}])
def test_held_out_rows_do_not_shape_the_training_rows(tmp_path, chosen):
    def rows_given(name, splits):
        generator, lines = rng(), []
        for user in range(20):
            # The test rows bring further users and items, which shift the indexes.
            for item in generator.permutation(40)[:16]:
                split = "test" if item % 9 == 0 or user == 3 else generator.choice(["train", "train", "valid", "test"])
                rating = generator.choice([1, 5, 5]) if split == "train" else 5
                lines += [(user, item, rating, split)] * (split in splits)
        files = {"interactions.csv": csv_text("user,item,rating,split", lines)}
        result = prepare_own(tmp_path / name, files, LABELS | chosen | {"negatives.per_positive": 1.5})
        return with_ids(result).select("user_id", "item_id", "label", "split")

    whole = rows_given("whole", ["train", "valid", "test"])
    assert rows_given("alone", ["train"]).equals(whole.filter(split="train"))


@pytest.mark.parametrize("kind", ["user-ratio", "leave-last-out", "hash"])
def test_being_a_training_negative_says_nothing_of_a_held_out_label(tmp_path, kind):
    generator = rng()
    lines = [(user, item, 1 + at) for user in range(600) for at, item in enumerate(generator.permutation(50)[:10])]
    files = {"interactions.csv": csv_text("user,item,time", lines)}
    rows = with_ids(prepare_own(tmp_path, files, {"split.kind": kind, "negatives.per_positive": 2}))
    trained = pl.col("split").eq("train").any().over("user_id", "item_id")
    shares = (
        rows.with_columns(trained=trained).filter(pl.col("split") != "train").group_by("label").agg(pl.mean("trained"))
    )
    # A user with n training positives draws 2n of the other 50 - n items. Under hash, each of the nine rows beside
    # a held-out one is a training row with a chance of 0.6.
    n = {"user-ratio": 6, "leave-last-out": 8, "hash": 5.4}[kind]
    assert shares["trained"].to_list() == pytest.approx([2 * n / (50 - n)] * 2, abs=0.04)


def test_a_fraction_of_a_negative_reaches_every_split():
    splits = {(user, item): split for user in range(40) for item, split in enumerate(["train", "valid", "test"])}
    assert Counter(draw(split_rows(splits), 9, 0.25).negatives["split"]) == {"train": 10, "valid": 10, "test": 10}


def test_a_user_who_likes_everything_is_counted_and_shown(tmp_path, caplog):
    result = prepare(tmp_path, CSV | {"ratings.csv": ratings_csv([(1, 1, 5), (1, 2, 5), (2, 1, 5)])}, LABELS)
    assert manifest(result)["negatives"] == {"drawn": 1, "shortfall": 2, "users_short": 1, "avoid_held_out": False}
    assert "2 fewer than asked for" in caplog.text


def test_the_papers_negatives_are_uniform_in_every_split():
    rows = positives([(user, item) for user in range(3000) for item in (0, 3)], pl.Series(["train", "test"] * 3000))
    counts = Counter(draw(rows, 7, 1, sampler=joint_sampler).negatives.select("split", "item_idx").rows())
    assert {item for _, item in counts} == {1, 2, 4, 5, 6}
    # 600 are expected, with a standard deviation of 22.
    assert all(510 < count < 690 for count in counts.values())


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.sets(st.tuples(st.integers(0, 4), st.integers(0, 11)), min_size=1),
    st.integers(0, 3),
    st.integers(0, 99),
    SAMPLINGS,
)
def test_the_papers_sampler_keeps_its_promises(pairs, per_positive, seed, sampling):
    [rows] = assign_splits(Partitioned([positives(pairs)]), SplitSettings(), rng(seed))
    sample = draw(rows, 12, per_positive, seed, sampling=sampling, sampler=joint_sampler)
    drawn = sample.negatives.select("user_idx", "item_idx").rows()
    assert len(set(drawn)) == len(drawn) == per_positive * len(pairs) - sample.shortfall
    assert not set(drawn) & pairs
    assert all(0 <= item < 12 for _, item in drawn)
    for user, count in Counter(user for user, _ in pairs).items():
        own = Counter(sample.negatives.filter(user_idx=user)["split"])
        assert own.total() == min(per_positive * count, 12 - count)
        if own.total() == per_positive * count:
            assert own == Counter(rows.filter(user_idx=user)["split"].to_list() * per_positive)


def test_popularity_counts_training_positives_only():
    # Item 1 has 8 training positives and item 2 as many held out, so the weights of 1, 2 and 3 are 9, 1 and 1.
    fans = [(user, item) for user in range(8) for item in (1, 2)]
    pairs = [*fans, *((user, 0) for user in range(8, 1108))]
    rows = positives(pairs, pl.Series(["train", "test"] * 8 + ["test"] * 1100))
    drawn = Counter(draw(rows, 4, 1, sampling="popularity").negatives.filter(pl.col("user_idx") >= 8)["item_idx"])
    assert drawn == pytest.approx({1: 900, 2: 100, 3: 100}, abs=40)


@pytest.mark.parametrize("tries", [0, 1, 16])
def test_rejection_sampling_and_listing_the_candidates_give_one_distribution(monkeypatch, tries):
    monkeypatch.setattr("pipeline.stages.negatives.sampler.DRAWS_PER_ITEM", tries)
    pool, generator = ItemSampler(np.array([10, 11, 12, 13, 14]), np.array([6.0, 50, 3, 1, 50])), rng()
    draws = (pool.sample(2, np.array([5, 11, 20]), generator, lambda items: items != 14) for _ in range(1500))
    left_out = Counter(35 - items.sum() for items in draws)
    # 13 is left out if 10 and 12 are drawn in either order: .6 * 3/4 + .3 * 6/7.
    expected = {13: 0.6 * 3 / 4 + 0.3 * 6 / 7, 12: 0.6 / 4 + 0.1 * 6 / 9, 10: 0.3 / 7 + 0.1 * 3 / 9}
    assert {item: count / 1500 for item, count in left_out.items()} == pytest.approx(expected, abs=0.04)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(SPLIT_ROWS, st.sampled_from(["time", "leave-last-out", "cold-items"]), SAMPLINGS, st.booleans())
def test_negatives_come_from_the_items_that_their_split_may_see(splits, kind, sampling, jointly):
    rows = split_rows(splits)
    sample = sample_at_once(joint_sampler if jointly else sampler_by_split, rows, 2, kind, sampling, None, 0)
    drawn = sample.negatives.select("user_idx", "item_idx", "split")
    assert drawn.n_unique() == drawn.height == 2 * len(splits) - sample.shortfall
    assert all(splits.get((user, item)) not in ("train", split) for user, item, split in drawn.rows())
    for split in ("train", "valid", "test") if kind == "cold-items" else ("train",):
        assert set(sample.negatives.filter(split=split)["item_idx"]) <= set(rows.filter(split=split)["item_idx"])


def test_a_log_gets_negatives_only_if_asked_and_then_none_that_it_has(tmp_path):
    log = [("a", "x", 1), ("a", "y", 0), ("a", "y", 0), ("b", "z", 0)]
    files = {"interactions.csv": csv_text("user,item,label", log)}
    assert with_ids(prepare_own(tmp_path, files))["sampled"].to_list() == [False] * 4
    more = with_ids(prepare_own(tmp_path, files, {"negatives.per_positive": 5}))
    assert more.filter("sampled").select("user_id", "item_id").rows() == [("a", "z")]
