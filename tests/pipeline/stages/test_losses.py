"""A join or a filter that loses much of the data warns, with the counts, examples and the likely cause."""

import polars as pl
import pytest

import recmill
from pipeline.stages.id_mismatch import find_mismatch
from recmill import RecmillError
from tests.made_up import built, csv_text, manifest, prepare_own, read_own

RATINGS = csv_text("user,item,rating", [(u, i, 1 + n) for u in "ab" for n, i in enumerate(["007", "008", "12"])])
TAGS_ON = {"word2vec.enabled": True, "word2vec.vectors": "train"}


def read_warnings(tmp_path, files, settings=None):
    return read_own(tmp_path, {"interactions.csv": RATINGS} | files, settings)[1]["read"]["warnings"]


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        ("0042", "42", "leading zeros"),
        ("42", "42.0", "a trailing .0"),
        ("85123a", "85123A", "letter case"),
        ("0-19-X", "19x", "blanks, punctuation, zeros or case"),
        ("SKU-042", "42", "a prefix"),
        ("hat", "coat", None),
        ("42", "420", None),
    ],
)
def test_the_cause_of_a_mismatch_is_told(ours, theirs, cause):
    found = find_mismatch(pl.Series([ours, "x1"]), pl.Series([theirs, "y2"]))
    assert (found and (found.cause, found.count, found.example)) == (cause and (cause, 1, (ours, theirs)))


def test_stripped_zeros_are_reported_on_a_cached_run_and_in_the_card(tmp_path, caplog):
    files = {"interactions.csv": RATINGS, "items.csv": "id,colour\n7,red\n8,red\n12,blue\n"}
    prepare_own(tmp_path, files)
    caplog.clear()
    result = prepare_own(tmp_path, files)
    assert not built(result)
    assert (
        "items.csv has no row for 2 of the 3 items in the interactions, such as '007'. They have 4 of the 6 rows, and "
        "get no attributes from it. It has '7', and 2 of them differ from one of its ids only in leading zeros.\n"
        "A spreadsheet or pandas strips them from numbers. Export the table again with its ids as text."
    ) in caplog.messages
    assert "only in leading zeros" in recmill.report(result.path, out=tmp_path / "card.html").read_text()


def test_a_few_unlisted_ids_are_no_large_loss(tmp_path, caplog):
    files = {
        "interactions.csv": csv_text("user,item,rating", [("a", item, 1) for item in range(6)]),
        "items.csv": csv_text("id", [[item] for item in range(1, 9)]),
    }
    assert read_warnings(tmp_path, files) == []
    assert "no row for 1 of the 6 items in the interactions, such as '0'" in caplog.text


@pytest.mark.parametrize(
    ("files", "settings", "expected"),
    [
        ({"users.csv": "id\nx\n"}, {}, ["users.csv has no row for 2 of the 2 users", "such as 'a'", "like 'x'"]),
        ({"tags.csv": "user,item,tag\nA,12,t\nb,12,t\n"}, TAGS_ON, ["1 of the 2 tags", "'A'", "'a'", "letter case"]),
        ({"tags.csv": "item,tag\nhat,t\n"}, TAGS_ON, ["1 of the 1 tags in tags.csv are of items", "'hat'", "'007'"]),
        (
            {"interactions.csv": RATINGS + "c,1,good\n"},
            {"source.bad_rows": "skip"},
            ["1 of the 7 rows", "is interactions.csv, line 8: rating 'good'", "kept has user 'a' and item '007'"],
        ),
        ({}, {"source.missing": ["a"]}, ["3 of the 6 rows", "for a missing user_id", "line 2", "user 'b'"]),
        ({}, {"source.where": "rating > 2"}, ["4 of the 6 rows", "by source.where", "item '12'"]),
        ({"interactions.csv": RATINGS + "b,12,1\n" * 7}, {}, ["7 of the 13", "user 'b' and item '12' had 8 rows"]),
    ],
)
def test_a_large_loss_in_reading_has_counts_and_examples(tmp_path, files, settings, expected):
    [warning] = read_warnings(tmp_path, files, settings)
    assert [text for text in expected if text not in warning] == []
    assert warning.count("\n") == 1
    assert str(tmp_path) not in warning


def test_a_filter_warns_only_if_it_leaves_few_rows(tmp_path):
    def warnings(settings):
        result = prepare_own(tmp_path, {"interactions.csv": RATINGS + "c,12,5\n"}, {"labels.enabled": True} | settings)
        return [warning for warning in manifest(result)["audit"]["warnings"] if "filter" in warning]

    assert warnings({"labels.threshold": 2, "filter.min_rated": 2}) == []
    assert "6 of 7 rows: 6 by labels.threshold" in warnings({"labels.threshold": 3})[0]
    assert warnings({"labels.threshold": 0, "filter.min_item_rows": 3, "filter.min_rated": 1}) == [
        "The filter left out 4 of 7 rows: 4 by filter.min_item_rows. For example, filter.min_item_rows left out the "
        "rating 1 of user 'a' (3 rows) for item '007' (2 rows), and kept the rating 3 of user 'a' (3 rows) for item "
        "'12' (3 rows).\nIf that is more than was meant, and the recipe does not follow a paper, relax "
        "filter.min_item_rows."
    ]


def test_a_filter_that_leaves_nothing_names_the_cause(tmp_path):
    with pytest.raises(RecmillError, match="differ in leading zeros, as '007' and '7' do"):
        prepare_own(tmp_path, {"interactions.csv": RATINGS, "items.csv": "id\n7\n"}, {"filter.listed_items": True})
