"""The datasets of the tasks ranking and next-item."""

import polars as pl
import pyarrow.parquet as pq
import pytest

import recmill
from flows.report.data_card import data_card
from recmill import RecmillError
from tests.made_up import csv_text, manifest, prepare_own, table, with_ids


def prepare(tmp_path, header, rows, task="next-item", settings=None, **others):
    files = {"interactions.csv": csv_text(header, rows), **{f"{name}.csv": text for name, text in others.items()}}
    return prepare_own(tmp_path, files, {"task": task, **(settings or {})})


def histories(result):
    """Each user's items in the order of row_id, with ? after a validation item and ! after a test item."""
    marks = {"train": "", "valid": "?", "test": "!"}
    return {
        user: " ".join(item + marks[split] for item, split in rows.select("item_id", "split").rows())
        for (user,), rows in with_ids(result).group_by("user_id")
    }


def events(**items_of_users):
    return [(user, item) for user, items in items_of_users.items() for item in items]


def warnings(result):
    return "\n".join(manifest(result)["audit"]["warnings"])


@pytest.mark.parametrize(("task", "kind"), [("ranking", "user-ratio"), ("next-item", "leave-last-out")])
def test_a_list_dataset_has_positives_with_weights_and_no_negatives(tmp_path, task, kind):
    result = prepare(tmp_path, "user,item", events(a="edcba", b="vwxyz"), task, {"oversample.enabled": True})
    rows, found = table(result, "interactions"), manifest(result)
    assert rows.columns == ["row_id", "user_idx", "item_idx", "split", "repeat", "weight"]
    assert rows["item_idx"].to_list() == [4, 3, 2, 1, 0, 5, 6, 7, 8, 9]
    assert rows.select("repeat", "weight").unique().rows() == [(1, 1.0)]
    assert (found["task"], found["split"]["kind"], found["splits"]) == (task, kind, {"train": 6, "valid": 2, "test": 2})
    metadata = pq.read_schema(result.path / "interactions.parquet").metadata
    assert metadata == {b"task": task.encode(), b"split.kind": kind.encode()}
    assert recmill.audit(result)["passed"]
    assert warnings(result) == ""


def test_rows_go_by_their_full_time_and_then_by_the_file(tmp_path):
    times = {"e": "05.2", "c": "05.2", "d": "05.2", "f": "05.1", "a": "06", "b": "04.9"}
    rows = [("u", item, f"2024-01-01T00:00:{second}") for item, second in times.items()]
    assert histories(prepare(tmp_path, "user,item,time", rows)) == {"u": "b f e c d? a!"}


@pytest.mark.parametrize("times", [[0, 1, 2], [7, 7, 7]])
def test_positions_and_equal_times_are_an_order_too(tmp_path, times):
    rows = [("u", item, time) for item, time in zip("cab", times, strict=True)]
    assert histories(prepare(tmp_path, "user,item,time", rows)) == {"u": "c a? b!"}


def test_a_missing_time_is_refused_where_the_order_decides_the_split(tmp_path):
    with pytest.raises(RecmillError, match="1 of the 3 rows have no timestamp"):
        prepare(tmp_path, "user,item,time", [("u", "a", 1), ("u", "b", ""), ("u", "c", 3)])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"a": "e d c b? a!", "b": "y x!", "c": "z"}),
        ({"split.test": 0}, {"a": "e d c b a?", "b": "y x?", "c": "z"}),
        ({"split.valid": 0}, {"a": "e d c b a!", "b": "y x!", "c": "z"}),
        ({"split.kind": "user-time", "split.test": 0.4}, {"a": "e d c? b! a!", "b": "y x!", "c": "z"}),
        ({"split.kind": "time", "split.test": 0.25, "split.valid": 0.25}, {"a": "e d c b? a!", "b": "y x?", "c": "z!"}),
    ],
)
def test_without_times_the_splits_by_time_go_by_the_file(tmp_path, settings, expected):
    rows = list(zip("abaabaac", "eydcxbaz", strict=True))
    assert histories(prepare(tmp_path, "user,item", rows, settings=settings)) == expected


def test_a_file_that_lists_user_after_user_is_no_order_across_users(tmp_path):
    with pytest.raises(RecmillError, match="lists one user after another"):
        prepare(tmp_path, "user,item", events(a="abc", b="abc"), settings={"split.kind": "time"})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "a b c d? a!"), ({"source.repeats": "first"}, "a b c? d!"), ({"source.repeats": "latest"}, "b c d? a!")],
)
def test_a_later_repeat_leaves_the_earlier_event_in_training(tmp_path, settings, expected):
    rows = [("u", item, time) for time, item in enumerate("abcda", start=1)]
    result = prepare(tmp_path, "user,item,time", rows, settings=settings)
    assert histories(result) == {"u": expected}
    assert ("1 of the 2 held-out rows repeat a pair" in warnings(result)) == (not settings)


def test_the_first_row_of_a_pair_in_a_click_log_is_its_first_click(tmp_path):
    rows = [("u", "a", label, time) for time, label in enumerate([0, 1, 1, 0], start=1)]
    result = prepare(tmp_path, "user,item,label,time", rows, settings={"source.repeats": "first"})
    assert table(result, "interactions")["timestamp"].to_list() == [2]


@pytest.mark.parametrize("kind", ["user-ratio", "global-ratio", "k-fold", "cold-items", "hash"])
def test_a_random_split_keeps_the_repeats_of_a_pair_together(tmp_path, kind):
    rows = [(user, time % 10, time) for user in range(4) for time in range(1, 31)]
    found = table(prepare(tmp_path, "user,item,time", rows, "ranking", {"split.kind": kind}), "interactions")
    assert (found.height, found["split"].n_unique(), found.n_unique(["user_idx", "item_idx", "split"])) == (120, 3, 40)


@pytest.mark.parametrize(
    ("header", "values", "settings", "kept", "rule"),
    [
        ("rating", [5, 3, 4], {}, "ac", "rating above 3 (labels.threshold), of ratings from 3 to 5; the 1 other"),
        ("rating", [5, 3, 4], {"labels.threshold": 0}, "abc", "rating above 0"),
        ("label", [0, 1, 1], {}, "bc", "label 1; the 1 other"),
    ],
)
def test_rows_that_are_no_positives_stay_seen_and_in_the_catalogue(tmp_path, header, values, settings, kept, rule):
    result = prepare(tmp_path, f"user,item,{header}", zip("uuu", "abc", values, strict=True), settings=settings)
    assert "".join(with_ids(result)["item_id"]) == kept
    assert table(result, "seen").rows() == [(0, 0), (0, 1), (0, 2)]
    assert table(result, "items")["item_id"].to_list() == ["a", "b", "c"]
    assert dict(data_card(manifest(result))["Dataset"])["positives"].startswith(rule)


def test_ratings_on_another_scale_name_the_threshold(tmp_path):
    with pytest.raises(RecmillError, match=r"run from 1 to 1\. .* --set labels.threshold=0\."):
        prepare(tmp_path, "user,item,rating", [("u", "a", 1), ("u", "b", 1)])
    result = prepare(tmp_path, "user,item,rating", [("u", "a", 2), ("u", "b", 80)])
    assert "These run from 2 to 80, and 1 of the 2 rows were left out" in warnings(result)


@pytest.mark.parametrize(
    ("settings", "catalogue"),
    [
        ({}, "1 2 3 4 10"),
        ({"filter.min_rated": 2}, "1 2 3 4 10"),
        ({"filter.listed_items": True}, "1 2 4"),
        ({"filter.min_item_rows": 1}, "1 3 4 10"),
        ({"filter.min_item_rows": 2}, "1 10"),
        ({"filter.min_item_rows": 2, "filter.listed_items": True}, "1"),
        ({"filter.k_core": 2}, "1 10"),
    ],
)
def test_the_catalogue_has_every_item_that_no_filter_of_items_drops(tmp_path, settings, catalogue):
    rows = events(a=[10, 1, 3], b=[1, 10], c=[4])
    result = prepare(tmp_path, "user,item", rows, "ranking", settings, items="item,colour\n2,red\n1,blue\n4,red\n")
    assert table(result, "items")["item_id"].to_list() == catalogue.split()
    assert set(with_ids(result).select("user_id", "item_id").rows()) <= {(user, str(item)) for user, item in rows}
    colours = table(result, "item_attributes").filter(field="colour")
    assert colours.height == len({"1", "2", "4"} & set(catalogue.split()))


def given(user, text):
    splits = {"?": "valid", "!": "test"}
    return [(user, word[0], splits.get(word[1:], "train")) for word in text.split()]


@pytest.mark.parametrize(
    ("source", "settings", "kind", "expected"),
    [
        ("d c b? a!", {}, "given", "d c b? a!"),
        ("d c b a!", {}, "given-test", "d c b? a!"),
        ("d a!", {}, "given-test", "d a!"),
        ("d c b a!", {"split.valid": 0}, "given", "d c b a!"),
        ("d c? b? a!", {"split.kind": "given-test"}, "given-test", "d c b? a!"),
        ("d c b? a!", {"split.test": 0}, "given", "d c b a?"),
        ("d c b a?", {"split.test": 0}, "given", "d c b a?"),
        ("d c b! a!", {"split.test": 0}, "given-test", "d c b a?"),
        ("d c b? a!", {"split.test": 0, "split.valid": 0}, "given", "d c b a"),
    ],
)
def test_a_split_column_under_next_item(tmp_path, source, settings, kind, expected):
    result = prepare(tmp_path, "user,item,split", given("u", source), settings=settings)
    assert (manifest(result)["split"]["kind"], histories(result)) == (kind, {"u": expected})


def test_the_sources_test_rows_do_not_decide_which_rows_validate(tmp_path):
    training = [(user, item, "train") for user in range(5) for item in range(10)]
    first, second = (
        with_ids(prepare(tmp_path / str(len(test)), "user,item,split", training + test, "ranking"))
        .filter(split="valid")
        .select("user_id", "item_id")
        for test in ([(0, 10, "test")], [(0, 11, "test"), (1, 12, "test")])
    )
    assert first.height == 10
    assert first.equals(second)


@pytest.mark.parametrize(
    ("times_of_b", "settings", "validation", "expected"),
    [
        ([5, 6, 7, 8, 20], {}, "time", {"a": "p q r s t!", "b": "p q r? s? t!"}),
        ([5, 6, 7, 8, 20], {"split.test": 0}, "time", {"a": "p q r s t?", "b": "p q r s? t?"}),
        ([5, 5, 5, 5, 20], {}, "time", {"a": "p q r s? t!", "b": "p q r s? t!"}),
        ([15, 16, 17, 18, 20], {}, "user-time", {"a": "p q r s? t!", "b": "p q r s? t!"}),
        ([5, 6, 7, 8, 7], {}, "user-ratio", None),
    ],
)
def test_ranking_validates_on_the_latest_rows_if_the_test_rows_are_later(
    tmp_path, times_of_b, settings, validation, expected
):
    splits = ["train"] * 4 + ["test"]
    times = {"a": [0, 1, 2, 3, 10], "b": times_of_b}
    rows = [(user, *row) for user in times for row in zip("pqrst", times[user], splits, strict=True)]
    result = prepare(tmp_path, "user,item,time,split", rows, "ranking", settings | {"split.valid": 0.25})
    assert manifest(result)["split"] == {"kind": "given-test", "validation": validation}
    assert expected is None or histories(result) == expected


@pytest.mark.parametrize(("times", "expected"), [(True, ["early"]), (False, ["early", "late"])])
def test_the_default_split_of_next_item_keeps_later_tags_out(tmp_path, times, expected):
    rows = [("u", item, time if times else "") for time, item in enumerate("abcd", start=1)]
    tags = "user,item,tag,time\nu,a,early,1\nu,b,late,9\nu,d,tested,1\n"
    settings = {"word2vec.enabled": True, "word2vec.vectors": str(tmp_path / "words.txt")}
    (tmp_path / "words.txt").write_text("1 2\nearly 1 0\n")
    result = prepare(tmp_path, "user,item,time", rows, settings=settings, tags=tags, items="item\nnew\n")
    assert table(result, "profile_tags")["tag"].to_list() == expected
    assert table(result, "embeddings/word2vec/items").height == 5


KINDS = ["auto", "given-test", "user-ratio", "global-ratio", "k-fold", "time", "user-time", "leave-last-out"]


@pytest.mark.parametrize("kind", [*KINDS, "cold-items", "hash"])
@pytest.mark.parametrize(
    "settings",
    [
        {"task": "ratings"},
        {"task": "labels"},
        {"task": "labels", "negatives.avoid_held_out": True},
        {"task": "ranking"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_no_test_rows_and_no_row_lost_under_any_kind_of_split(tmp_path, kind, settings):
    splits = ["train", "train", "train", "valid", "test"]
    rows = [(user, user + n, 4 + n % 2, 1 + user + 10 * n, splits[n]) for user in range(10) for n in range(5)]
    settings = settings | {"split.kind": kind, "split.test": 0}
    result = prepare(tmp_path, "user,item,rating,time,split", rows, settings=settings)
    found = table(result, "interactions")
    assert set(found["split"]) == {"train", "valid"}
    assert found.filter(~pl.col("sampled") if "sampled" in found.columns else True).height == 50
    assert "has no" not in warnings(result)


def test_a_diff_tells_a_new_order_from_new_rows(tmp_path):
    old = prepare(tmp_path, "user,item", events(u="abcd", v="abcd"))
    new = prepare(tmp_path, "user,item", events(u="bacd", v="xabcd"))
    assert recmill.Store(tmp_path / "data").diff(old.path, new.path)["rows"] == {
        "items added": 1,
        "users whose items are in another order": 1,
        "interactions added": 1,
    }
