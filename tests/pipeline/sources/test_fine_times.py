"""What a time has beyond whole seconds is kept in a column of its own."""

from datetime import datetime
from decimal import Decimal

import polars as pl
import pytest

from tests.made_up import CSV, prepare, read_own, table

# 2024-02-13 14:05:00 UTC.
SECONDS = 1_707_833_100
MOMENT = pl.Series([datetime(2024, 2, 13, 14, 5, 0, 125_000)])


def read_times(tmp_path, cells, settings=None):
    rows = pl.DataFrame({"user": range(len(cells)), "item": 7, "time": cells})
    read = read_own(tmp_path, {"interactions.parquet": rows}, settings)[0]["raw_interactions"]
    return read.drop("user_id", "item_id", "label").rows()


def test_every_way_to_write_a_fraction(tmp_path):
    nanoseconds = {
        **{f"{SECONDS}{end}": 125_000_000 for end in (".125", ",125", "125", "125.0", "125000", "125000000")},
        f"{SECONDS}.05": 50_000_000,
        f"{SECONDS}001.5": 1_500_000,
        f"{SECONDS}000000001": 1,
        f"{SECONDS}.1234567891": 123_456_789,
        f"{SECONDS}": 0,
        "2024-02-13T19:35:00.125+05:30": 125_000_000,
        "2024-02-13 14:05:00,000125Z": 125_000,
        "2/13/2024 2:05:00.5 PM": 500_000_000,
        "13.02.2024 14:05": 0,
    }
    expected = [(SECONDS, fraction) for fraction in nanoseconds.values()]
    assert read_times(tmp_path, [*nanoseconds, ""]) == [*expected, (None, None)]


@pytest.mark.parametrize(
    "cells",
    [
        *(MOMENT.dt.cast_time_unit(unit) for unit in ("ms", "us", "ns")),
        MOMENT.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata"),
        [SECONDS + 0.125],
        [Decimal(f"{SECONDS}.125")],
        [SECONDS * 1000 + 125],
        [SECONDS * 1000.0 + 125],
        pl.Series([SECONDS * 10**9 + 125_000_000], dtype=pl.UInt64),
    ],
)
def test_typed_times_keep_their_fraction(tmp_path, cells):
    assert read_times(tmp_path, cells) == [(SECONDS, 125_000_000)]


def test_a_float_is_rounded_to_the_microsecond_and_a_time_before_1970_counts_forwards(tmp_path):
    assert read_times(tmp_path / "a", [SECONDS + 0.1]) == [(SECONDS, 100_000_000)]
    assert read_times(tmp_path / "b", [datetime(1969, 12, 31, 23, 59, 59, 250_000)]) == [(-1, 250_000_000)]


def test_a_date_format_may_have_a_fraction(tmp_path):
    settings = {"source.date_format": "%d.%m.%y %Hh%M %S%.f"}
    assert read_times(tmp_path, ["13.02.24 14h05 00.000125"], settings) == [(SECONDS, 125_000)]


@pytest.mark.parametrize(
    ("cells", "date_format"),
    [([f"{SECONDS}000", "2024-02-13 14:05:00.000"], None), (["991231235959"], "%y%m%d%H%M%S"), ([-1, 0, 5], None)],
)
def test_whole_seconds_get_no_column(tmp_path, cells, date_format):
    assert {len(row) for row in read_times(tmp_path, cells, {"source.date_format": date_format})} == {1}


def test_the_latest_of_a_repeated_pair_is_found_within_a_second_and_across_parts(tmp_path):
    files = {
        "interactions/1.csv": f"user,item,rating,time\na,x,5,{SECONDS}\nb,x,4,{SECONDS}\n",
        "interactions/2.csv": f"user,item,rating,time\na,x,1,{SECONDS}.5\n",
    }
    rows = read_own(tmp_path, files)[0]["raw_interactions"]
    assert rows.select("rating", "nanosecond").rows() == [(1, 500_000_000), (4, 0)]


def test_movielens_files_may_have_milliseconds(tmp_path):
    result = prepare(tmp_path, CSV | {"ratings.csv": f"userId,movieId,rating,timestamp\n1,1,4,{SECONDS}007\n"})
    assert table(result, "interactions").select("timestamp", "nanosecond").rows() == [(SECONDS, 7_000_000)]
