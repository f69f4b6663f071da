import hashlib
from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.stages.split import assignment
from pipeline.stages.split.pair_hash import PairHash
from pipeline.stages.split.stage import SplitSettings
from recmill import RecmillError
from tests.made_up import csv_text, manifest, prepare_own, with_ids
from tests.pipeline.stages.interactions import by_user, positives, rng

SEEDED = settings(derandomize=True, deadline=None, max_examples=30, database=None)
PAIRS = st.sets(st.tuples(st.integers(0, 4), st.integers(0, 11)), min_size=5)


def assign_splits(rows, split, generator):
    return pl.concat(assignment.assign_splits(by_user(rows), split, generator))


def timed(*times_of_users):
    rows = positives((user, item) for user, times in enumerate(times_of_users) for item in range(len(times)))
    return rows.with_columns(timestamp=pl.Series([time for times in times_of_users for time in times], dtype=pl.Int64))


def letters(rows):
    """T, v and x for train, valid and test, with a space between users."""
    lettered = rows.with_columns(pl.col("split").replace_strict({"train": "T", "valid": "v", "test": "x"}))
    return " ".join("".join(own["split"]) for own in lettered.partition_by("user_idx"))


@pytest.mark.parametrize(("count", "expected"), [(10, (6, 2, 2)), (12, (7, 3, 2)), (2, (1, 1, 0)), (1, (1, 0, 0))])
def test_each_user_is_split_six_two_two(count, expected):
    rows = assign_splits(positives((user, item) for user in range(5) for item in range(count)), SplitSettings(), rng())
    for user in range(5):
        sizes = Counter(rows.filter(user_idx=user)["split"])
        assert (sizes["train"], sizes["valid"], sizes["test"]) == expected


def test_users_of_one_size_do_not_share_a_permutation():
    rows = assign_splits(positives((user, item) for user in range(200) for item in range(10)), SplitSettings(), rng())
    held_out = rows.filter(split="test")["item_idx"].value_counts()["count"]
    assert len(held_out) == 10
    assert held_out.max() < 60


def test_the_global_split_is_exact():
    split = SplitSettings(kind="global-ratio", valid=0.09, test=0.1)
    rows = assign_splits(positives((user, 0) for user in range(1000)), split, rng())
    assert Counter(rows["split"]) == {"train": 810, "valid": 90, "test": 100}


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        (SplitSettings(kind="time"), "TTTTT xTvvx T"),
        (SplitSettings(kind="user-time"), "xvTTT xTTTv T"),
        (SplitSettings(kind="leave-last-out"), "xvTTT xTTTv T"),
        (SplitSettings(kind="leave-last-out", valid=0), "xTTTT xTTTT T"),
    ],
)
def test_splits_by_time(split, expected):
    assert letters(assign_splits(timed([5, 4, 3, 2, 1], [15, 11, 12, 13, 14], [6]), split, rng())) == expected


def test_leave_last_out_tests_before_it_validates():
    assert letters(assign_splits(timed([1, 2], [1, 2, 3]), SplitSettings(kind="leave-last-out"), rng())) == "Tx Tvx"


def test_rows_of_one_moment_stay_together_in_the_earlier_split():
    assert (
        letters(assign_splits(timed([1, 2, 3, 4, 5, 6, 6, 7, 8, 9]), SplitSettings(kind="time"), rng())) == "TTTTTTTvxx"
    )
    with pytest.raises(RecmillError, match="leaves no test rows"):
        assign_splits(timed([1, 2, 3, 4, 5, 6, 7, 9, 9, 9]), SplitSettings(kind="time"), rng())


def test_a_users_ties_are_not_broken_by_item():
    rows = assign_splits(timed(*[[1, 2, 2, 2]] * 60), SplitSettings(kind="leave-last-out"), rng())
    assert set(rows.filter(split="test")["item_idx"]) == {1, 2, 3}


@pytest.mark.parametrize("kind", ["time", "user-time", "leave-last-out"])
@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (positives([(0, 0), (0, 1)]), "the source has none"),
        (timed([1, None, 3]), "1 of the 3 rows have none"),
        (timed([1, 2], [0, 0]), "2 of the 4 rows have none, or 0"),
        (timed([7, 7], [7]), "they are all the same"),
    ],
)
def test_a_split_by_time_refuses_times_that_are_none(kind, rows, problem):
    with pytest.raises(RecmillError, match=problem):
        assign_splits(rows, SplitSettings(kind=kind), rng())


def test_a_split_by_each_users_time_refuses_one_time_for_each_user():
    with pytest.raises(RecmillError, match="each user's are all the same"):
        assign_splits(timed([1, 1], [2, 2]), SplitSettings(kind="user-time"), rng())


@SEEDED
@given(PAIRS, st.integers(2, 5), st.integers(0, 99))
def test_each_row_is_tested_in_exactly_one_fold(pairs, folds, seed):
    tested = []
    for fold in range(folds):
        rows = assign_splits(positives(pairs), SplitSettings(kind="k-fold", folds=folds, fold=fold), rng(seed))
        sizes = Counter(rows["split"])
        assert abs(sizes["test"] - len(pairs) / folds) < 1
        assert abs(sizes["valid"] - len(pairs) * 0.2) <= 0.5
        tested += rows.filter(split="test").select("user_idx", "item_idx").rows()
    assert sorted(tested) == sorted(pairs)


@SEEDED
@given(PAIRS, st.integers(0, 99))
def test_a_cold_item_is_in_one_split_only(pairs, seed):
    item_splits = (
        assign_splits(positives(pairs), SplitSettings(kind="cold-items"), rng(seed))
        .select("item_idx", "split")
        .unique()
    )
    assert item_splits["item_idx"].is_unique().all()
    assert abs(Counter(item_splits["split"])["test"] - item_splits.height * 0.2) <= 0.5


@SEEDED
@given(st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=9), max_size=4), st.integers(0, 99))
def test_no_user_trains_on_a_later_row_than_a_held_out_one(times, seed):
    before = timed([1, 2], *times)
    for kind in ("user-time", "leave-last-out"):
        rows = assign_splits(before, SplitSettings(kind=kind), rng(seed))
        assert rows.drop("split").equals(before.drop("split"))
        order = rows.with_columns(pl.col("split").cast(pl.Enum(["train", "valid", "test"]))).sort("split", "timestamp")
        for own in order.partition_by("user_idx"):
            assert own["split"][0] == "train"
            assert own["timestamp"].is_sorted()


def test_under_hash_every_pair_keeps_its_split_as_the_data_grows(tmp_path):
    def splits(name, users, items, seed=0):
        pairs = [(f"u{user}", f"i{item}") for user in users for item in items if (user + item) % 3 == 0]
        files = {"interactions.csv": csv_text("user,item", pairs)}
        rows = with_ids(prepare_own(tmp_path / name, files, {"split.kind": "hash", "seed": seed}))
        # A training negative may be any pair, since the pairs that hash to training are never held-out positives.
        rows = rows.filter(~pl.col("sampled") | (pl.col("split") != "train"))
        return {(user, item): split for user, item, split in rows.select("user_id", "item_id", "split").rows()}

    first, grown = splits("a", range(20, 60), range(20, 60)), splits("b", range(80), range(80))
    common = first.keys() & grown.keys()
    # Only 533 are positives, so drawn negatives are among them.
    assert len(common) > 600
    assert all(first[pair] == grown[pair] for pair in common)
    assert Counter(grown.values()) == pytest.approx({"train": 1280, "valid": 853, "test": 853}, rel=0.1)
    reseeded = splits("c", range(80), range(80), seed=1)
    assert any(grown[pair] != reseeded[pair] for pair in grown.keys() & reseeded.keys())


def test_the_hash_of_a_pair_never_changes():
    def literal(user, item):
        halves = (
            hashlib.blake2b(text.encode(), digest_size=8).digest() for text in (f"7 user {user}", f"7 item {item}")
        )
        z = int.from_bytes(next(halves), "little") ^ int.from_bytes(next(halves), "little")
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        share = (z ^ z >> 31) / 2**64
        return (share >= 0.2) + (share >= 0.4)

    ids = pl.Series([f"é{number}" for number in range(50)])
    assert PairHash(ids, ids, SplitSettings(), 7).splits(range(50), [3]).tolist() == [
        literal(name, "é3") for name in ids
    ]


KINDS = ["user-ratio", "global-ratio", "k-fold", "time", "user-time", "leave-last-out", "cold-items", "given-test"]


@pytest.mark.parametrize(
    ("kind", "columns"), [*((kind, ["timestamp"]) for kind in KINDS), ("user-ratio", []), ("k-fold", [])]
)
def test_copies_of_a_row_get_the_split_that_it_would_get_alone(kind, columns):
    once = timed(*rng().integers(1, 30, (8, 10)).tolist()).select("user_idx", "item_idx", "label", *columns)
    if kind == "given-test":
        once = once.with_columns(split=pl.when(pl.col("item_idx") > 7).then(pl.lit("test")).otherwise(pl.lit("train")))
    copies = once.with_row_index()["index"].repeat_by(pl.Series(rng().integers(1, 4, once.height))).explode()
    log = once[copies].with_columns(label=pl.Series(rng().integers(0, 2, len(copies))))
    alone = assign_splits(once, SplitSettings(kind=kind), rng())["split"]
    assert alone.n_unique() == 3
    assert assign_splits(log, SplitSettings(kind=kind), rng())["split"].equals(alone.gather(copies))


def test_a_pair_at_different_times_may_be_in_different_splits():
    rows = timed([1, 2, 2, 3]).with_columns(item_idx=0)
    assert letters(assign_splits(rows, SplitSettings(kind="leave-last-out"), rng())) == "Tvvx"


def test_given_test_joins_the_copies_that_the_source_has_in_training_and_validation(tmp_path):
    lines = [("a", item, item % 2, split) for item in range(20) for split in ("train", "valid")]
    files = {"interactions.csv": csv_text("user,item,label,split", lines)}
    rows = with_ids(prepare_own(tmp_path, files, {"split.kind": "given-test"}))
    assert Counter(rows.unique(["item_id", "split"])["split"]) == {"train": 16, "valid": 4}


@pytest.mark.parametrize("kind", ["time", "user-time", "leave-last-out"])
def test_fractions_of_a_second_order_the_rows(tmp_path, kind):
    milliseconds = {"last": 900, "first": 100, "second": 400}
    lines = [(user, item, 1_700_000_100_000 + time) for user in range(8) for item, time in milliseconds.items()]
    settings = {"split.kind": kind, "split.valid": 0.33, "split.test": 0.33, "negatives.per_positive": 0}
    rows = with_ids(prepare_own(tmp_path, {"interactions.csv": csv_text("user,item,time", lines)}, settings))
    assert Counter(rows.select("item_id", "split", "timestamp", "nanosecond").rows()) == {
        ("first", "train", 1_700_000_100, 100_000_000): 8,
        ("second", "valid", 1_700_000_100, 400_000_000): 8,
        ("last", "test", 1_700_000_100, 900_000_000): 8,
    }


GIVEN = csv_text(
    "user,item,rating,Split", [("a", n, 3, split) for n, split in enumerate(["TRAIN"] * 5 + ["val", "Test"])]
)


@pytest.mark.parametrize(
    ("settings", "kind", "sizes"),
    [
        ({}, "given", (5, 1, 1)),
        ({"split.kind": "given-test", "split.valid": 0.5}, "given-test", (3, 3, 1)),
        ({"split.kind": "user-ratio", "split.valid": 0, "split.test": 0}, "user-ratio", (7, 0, 0)),
    ],
)
def test_a_split_column_is_honoured_unless_the_recipe_says_otherwise(tmp_path, settings, kind, sizes):
    result = prepare_own(tmp_path, {"interactions.csv": GIVEN}, settings)
    assert (manifest(result)["split"]["kind"], tuple(manifest(result)["splits"].values())) == (kind, sizes)
    assert with_ids(result).filter(split="test")["item_id"].to_list() == ["6"] * sizes[2]


def test_given_test_needs_a_split_column(tmp_path):
    with pytest.raises(RecmillError, match="needs a split column"):
        prepare_own(tmp_path, {"interactions.csv": "user,item\na,b\n"}, {"split.kind": "given-test"})
