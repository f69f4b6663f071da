"""Typed Parquet columns are validated as the values that they are."""

from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

from pipeline.sources.tables import parquet, validation, values
from recmill import RecmillError
from tests.made_up import read_own

# 2024-02-13 14:05:00 UTC, and the start of that day.
SECONDS, MIDNIGHT = 1_707_833_100, 1_707_782_400
DATETIME = pl.Series([datetime(2024, 2, 13, 14, 5, 0, 999_000)])
NAN, INFINITY = float("nan"), float("inf")


def read_column(tmp_path, name, cells, settings=None):
    """Read interactions that have this further column, and return its values."""
    rows = pl.DataFrame({"user": range(len(cells)), "item": 7, name: cells})
    return read_own(tmp_path, {"interactions.parquet": rows}, settings)[0]["raw_interactions"][name].to_list()


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("rating", [1.125, -3.0], [1.125, -3]),
        ("rating", pl.Series([4, 200], dtype=pl.UInt8), [4, 200]),
        ("rating", [Decimal("1.125")], [1.125]),
        ("label", [True, False], [1, 0]),
        ("label", [1, 0, -1], [1, 0, 0]),
        ("label", [1.0, 0.0], [1, 0]),
        ("timestamp", [date(2024, 2, 13), None, date(2100, 1, 1)], [MIDNIGHT, None, 4_102_444_800]),
        *(("timestamp", DATETIME.dt.cast_time_unit(unit), [SECONDS]) for unit in ("ms", "us", "ns")),
        ("timestamp", DATETIME.dt.replace_time_zone("Asia/Kolkata"), [SECONDS - 19_800]),
        ("timestamp", [datetime(1969, 12, 31, 23, 59, 59, 500_000)], [-1]),
        ("timestamp", [SECONDS * 10**digits for digits in (0, 3, 6, 9)], [SECONDS] * 4),
        ("timestamp", [SECONDS + 0.75, NAN, 100.0, (SECONDS + 0.5) * 1e9], [SECONDS, None, 100, SECONDS]),
        ("timestamp", [Decimal(f"{SECONDS}.75")], [SECONDS]),
    ],
)
def test_typed_cells_give_their_values_whatever_the_settings_for_text(tmp_path, name, cells, expected):
    settings = {"source.decimal": ",", "source.date_format": "%Y-%d-%m"}
    assert read_column(tmp_path, name, cells, settings) == expected


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("rating", [1.0, NAN], "row 2: rating '' is not a number"),
        ("rating", [1, None], "row 2: rating '' is not a number"),
        ("rating", [1.0, INFINITY], "row 2: rating 'inf' is not a number"),
        ("rating", [1.0, 1e99], r"row 2: rating '1e\+99' is not a number"),
        ("rating", [True], "row 1: rating 'true' is not a number"),
        ("label", [1, 257], "row 2: label '257' is not 0 or 1"),
        ("label", [1.0, 0.5], "row 2: label '0.5' is not 0 or 1"),
        ("label", [True, None], "row 2: label '' is not 0 or 1"),
        ("timestamp", [SECONDS, 20240213140500], "row 2: timestamp '20240213140500' is not a Unix time"),
        ("timestamp", [45335.587], "row 1: timestamp '45335.587' is not a Unix time"),
        ("timestamp", pl.Series([1.5], dtype=pl.Float16), "row 1: timestamp '1.5' is not a Unix time"),
        ("timestamp", [INFINITY], "row 1: timestamp 'inf' is not a Unix time"),
        ("timestamp", [date(24, 2, 13)], "row 1: timestamp '0024-02-13' is not a Unix time"),
        ("timestamp", [None, 20240213], "row 2: timestamp '20240213' may be a date or a Unix time"),
        ("plays", [3], "'plays' could be one"),
        ("liked", [True], "'liked' could be one"),
    ],
)
def test_an_invalid_cell_is_reported_with_its_row(tmp_path, monkeypatch, name, cells, message):
    monkeypatch.setattr(parquet, "BLOCK_ROWS", 1)
    with pytest.raises(RecmillError, match=message):
        read_column(tmp_path, name, cells)


def test_invalid_cells_can_be_skipped(tmp_path):
    assert read_column(tmp_path, "rating", [NAN, 2.5, INFINITY], {"source.bad_rows": "skip"}) == [2.5]


@pytest.mark.parametrize(("date_format", "expected"), [("%Y%m%d", MIDNIGHT), ("%s", 20240213)])
def test_the_date_format_says_what_an_integer_means(tmp_path, date_format, expected):
    assert read_column(tmp_path, "timestamp", [20240213], {"source.date_format": date_format}) == [expected]


def test_only_the_distinct_ids_are_formatted_as_text(tmp_path, monkeypatch):
    formatted, to_text = [], values.to_text
    for module in (validation, values):
        monkeypatch.setattr(module, "to_text", lambda cells: formatted.extend(cells) or to_text(cells))
    user = 2**63 + 1
    rows = pl.DataFrame({"user": pl.Series([user] * 3, dtype=pl.UInt64), "item": [7, 8, 7], "rating": 4.5})
    rows = rows.with_columns(time=date(2024, 2, 13))
    items = pl.DataFrame({"id": ["7"], "year": [1999], "price": [2.5], "sizes": [[38, 40]]})
    tables, _ = read_own(tmp_path, {"interactions.parquet": rows, "items.parquet": items})
    assert sorted(formatted) == [7, 8, user]
    assert tables["raw_interactions"].rows() == [(str(user), item, 4.5, MIDNIGHT) for item in "78"]
    assert tables["raw_items"]["year"].to_list() == [1999]
    assert tables["item_fields"].drop("item_id").rows() == [("price", "", 2.5), ("sizes", "38", 1), ("sizes", "40", 1)]


def test_a_year_out_of_range_is_a_bad_row(tmp_path):
    files = {"interactions.csv": "user,item\na,1\n", "items.parquet": pl.DataFrame({"id": [1], "year": [19999]})}
    with pytest.raises(RecmillError, match=r"items\.parquet, row 1: year '19999' is not a year"):
        read_own(tmp_path, files)


def test_the_parts_of_a_table_may_store_a_column_in_different_types(tmp_path):
    files = {
        "interactions.csv": "user,item\nu,1\n",
        "items/a.parquet": pl.DataFrame({"id": [1], "price": [3], "colours": [["red"]]}),
        "items/b.csv": "id,price,colours\n2,4.5,[blue]\n",
    }
    assert read_own(tmp_path, files)[0]["item_fields"].rows() == [
        ("1", "colours", "red", 1),
        ("1", "price", "", 3),
        ("2", "colours", "blue", 1),
        ("2", "price", "", 4.5),
    ]


def test_a_time_beyond_all_calendars_is_a_bad_row(tmp_path):
    rows = pl.DataFrame({"user": ["a"], "item": ["x"], "time": pl.Series([2**63 - 1]).cast(pl.Datetime("us"))})
    with pytest.raises(RecmillError, match="row 1: time '9223372036854775807' is not"):
        read_own(tmp_path, {"interactions.parquet": rows})
