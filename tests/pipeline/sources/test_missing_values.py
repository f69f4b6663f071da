"""Markers of a missing value and a spreadsheet's habits are read rightly, or refused with the setting to use."""

import shlex
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

from pipeline.config.recipe import Reading
from pipeline.sources.tables.missing import is_marked
from recmill import RecmillError
from tests.made_up import read_own

RATINGS = "user,item,rating\na,x,4\nb,y,2\n"


def left_out(manifest):
    return {reason: count for reason, count in manifest["dropped"].items() if count}


def suggested(message):
    """Return the first setting that a message offers, as a shell would pass it on."""
    key, value = shlex.split(message.split("--set ")[1].split(". ")[0].rstrip("."))[0].split("=", 1)
    return {key: value}


@pytest.mark.parametrize(
    ("given", "markers"),
    [
        ("NA, \\N", ("NA", "\\N")),
        ('["", "\\\\N", "a,b"]', ("", "\\N", "a,b")),
        ("[NA,'']", ("NA", "")),
        ("[]", ()),
        (-1, ("-1",)),
        ([-1, "?"], ("-1", "?")),
    ],
)
def test_ways_to_give_the_markers(given, markers):
    assert Reading(missing=given).missing == markers


@pytest.mark.parametrize(
    "cells",
    [
        ["-1", "", "1"],
        ["-1.0", "", "-10"],
        ["-1,00", "", "na"],
        [-1, None, 1],
        [-1.0, None, -1.5],
        [Decimal("-1.000"), None, Decimal("-1.001")],
        [date(1900, 1, 1), None, date(2024, 1, 1)],
        [datetime(1900, 1, 1), None, datetime(2024, 1, 1)],
    ],
)
def test_a_marker_matches_text_and_typed_cells(cells):
    assert is_marked(pl.Series(cells), ["-1", "NA", "1900-01-01"]).to_list() == [True, False, False]
    assert is_marked(pl.Series(cells), [""]).to_list() == [False, True, False]


def test_rows_without_an_id_or_a_rating_are_counted_and_other_cells_become_empty(tmp_path):
    rows = {"user": [7.0, None, 8, 9], "item": ["x", "x", "?", "y"], "rating": [4, 5, 3, -1], "time": [-1, 1, 1, 1]}
    files = {"interactions.parquet": pl.DataFrame(rows), "items.csv": "id,colour,price\nx,?,-1\ny,red,2.5\n?,red,1\n"}
    tables, manifest = read_own(tmp_path, files, {"source.missing": ["", -1, "?"]})
    assert tables["raw_interactions"].rows() == [("7", "x", 4)]
    assert tables["item_fields"].rows() == [("y", "colour", "red", 1), ("y", "price", "", 2.5)]
    assert left_out(manifest) == {
        "interactions_missing_user_id": 1,
        "interactions_missing_item_id": 1,
        "interactions_missing_rating": 1,
        "items_missing_item_id": 1,
    }


def test_ids_that_look_like_markers_give_a_warning_with_the_setting(tmp_path, caplog):
    files = {"interactions.csv": "user,item\n11,x\nNA,x\nNA,y\n\\N,x\nNan,y\n"}
    read_own(tmp_path, files)
    [warning] = [message for message in caplog.messages if "source.missing" in message]
    assert "in 3 of the 5 rows" in warning
    caplog.clear()
    tables, _ = read_own(tmp_path, files, suggested(warning))
    assert tables["raw_interactions"]["user_id"].to_list() == ["11", "Nan"]
    assert "is read as an id" not in caplog.text


def test_a_marker_is_no_weight(tmp_path):
    files = {"interactions.csv": "user,item,quantity\na,x,1\na,x,-1\n-1,x,1\nb,y,2\n"}
    settings = {"task": "ranking", "columns.weight": "quantity", "source.missing": -1}
    dropped = left_out(read_own(tmp_path, files, settings)[1])
    assert [reason for reason in dropped if "missing" in reason] == ["interactions_missing_user_id"]


def test_a_line_that_is_cut_short_is_no_missing_value(tmp_path):
    with pytest.raises(RecmillError, match="line 4: it has 2 fields"):
        read_own(tmp_path, {"interactions.csv": RATINGS + "c,z"}, {"source.missing": [""]})


@pytest.mark.parametrize(
    ("line", "problem", "reason"),
    [
        ("c,z,", "rating '' is not a number", "rating"),
        ("c,z,n/a", "rating 'n/a' is not a number", "rating"),
        ("c,z,#DIV/0!", "rating '#DIV/0!' is a spreadsheet's error", "rating"),
        ("c,#N/A,3", "item '#N/A' is a spreadsheet's error", "item_id"),
        (",z,3", "user '' is not an id", "user_id"),
    ],
)
def test_a_refusal_names_the_setting_that_gets_past_it(tmp_path, line, problem, reason):
    files = {"interactions.csv": RATINGS + line}
    with pytest.raises(RecmillError, match=f"line 4: {problem}") as refusal:
        read_own(tmp_path, files)
    _, manifest = read_own(tmp_path, files, suggested(str(refusal.value)))
    assert left_out(manifest) == {f"interactions_missing_{reason}": 1}


def test_an_error_cell_gives_no_attribute(tmp_path, caplog):
    items = "id,title,colour,price\nx,#REF!,#N/A,#DIV/0!\ny,#1 hat,red,2.5\n"
    tables, _ = read_own(tmp_path, {"interactions.csv": RATINGS, "items.csv": items})
    assert tables["raw_items"]["title"].to_list() == [None, "#1 hat"]
    assert tables["item_fields"].rows() == [("y", "colour", "red", 1), ("y", "price", "", 2.5)]
    assert "items.csv, line 2: price '#DIV/0!' is a spreadsheet's error" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "count"),
    [
        ("interactions.csv", RATINGS + "Total,,6\n", 1),
        ("interactions.csv", "user,item,rating\na,1,4\nSubtotal,,4\nb,2,2\nSubtotal,,2\nGrand Total:,3,6\n", 3),
        ("interactions.csv", "time,user,item\n1,a,x\n2,b,y\nTotal,,\n", 1),
        ("interactions.parquet", pl.DataFrame({"user": ["a", "b", "Total"], "item": [1, 2, None], "rating": 2}), 1),
        ("items.csv", "id,title,year\nx,Hat,9000\ny,Cap,9000\nTOTAL,,1.8E+04\n", 1),
        ("items.csv", "id,price\nx,1.5\ny,2.5\nSum,4\nAverage,#DIV/0!\n", 2),
        ("users.parquet", pl.DataFrame({"id": ["a", "b", "Total"], "spent": [1.5, 2, 3.5]}), 1),
    ],
)
def test_rows_of_totals_are_left_out_and_counted(tmp_path, name, content, count):
    table = name.split(".")[0]
    files = {name: content} if table == "interactions" else {"interactions.csv": RATINGS, name: content}
    _, manifest = read_own(tmp_path, files)
    assert left_out(manifest) == {f"{table}_totals_row": count}
    assert manifest["read"]["rows_in"][table] == 2 + count


@pytest.mark.parametrize(
    "files",
    [
        {"interactions.csv": RATINGS + "Total,x,3\n"},
        {"interactions.csv": "user,item\n1,2\n3,Total\n"},
        {"interactions.csv": "user,item\nsum,1\nsum,2\n"},
        {"items.csv": "id,title\nx,Hat\nTotal,Total cereal\n"},
        {"items.csv": "title,id\nHat,1\nTotal,2\n"},
        {"items.csv": "id,price\nTotal,4.5\nx,2\n"},
    ],
)
def test_a_user_or_item_may_be_called_total(tmp_path, files):
    assert left_out(read_own(tmp_path, {"interactions.csv": RATINGS} | files)[1]) == {}


def test_guests_whom_the_recipe_leaves_out_cause_no_warning(tmp_path, caplog):
    files = {"interactions.csv": "user_id,item_id\na,1\nb,2\nc,1\n,2\n"}
    with caplog.at_level("INFO", "recmill"):
        read_own(tmp_path, files, {"source.missing": [""]})
    assert "read: left out 1 rows of the interactions (missing user_id)" in caplog.messages
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
