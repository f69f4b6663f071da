"""Logs in parts: whose time counts, parts that differ, and the rows that source.where keeps."""

from datetime import date, datetime

import polars as pl
import pytest

from recmill import RecmillError
from tests.made_up import read_own

# 2024-03-01 00:00:00 UTC.
MARCH_1, HOUR, DAY = 1_709_251_200, 3600, 86_400


def read(tmp_path, parts, settings=None):
    """Read interactions that have these parts, and return their rows by user, and the manifest."""
    files = {f"interactions/{name}": content for name, content in parts.items()}
    tables, manifest = read_own(tmp_path, files, settings)
    return tables["raw_interactions"], manifest


def times(tmp_path, parts, settings=None):
    return [time - MARCH_1 for time in read(tmp_path, parts, settings)[0]["timestamp"]]


@pytest.mark.parametrize(
    ("folder", "column"),
    [
        ("date=2024-03-01", "created_at"),
        ("date=2024-03-01", "Date"),
        ("date=2024-03-01", "happened"),
        ("dt=20240301", "ts"),
        ("year=2024/month=3/day=1", "happened"),
    ],
)
def test_an_event_has_its_own_time_or_else_its_folders_date(tmp_path, folder, column):
    text = f"user,item,born,{column}\n1,a,1990-05-17,2024-03-01 09:00:00\n2,a,1985-01-23,\n3,a,,2024-02-29 23:00:00\n"
    assert times(tmp_path, {f"{folder}/0.csv": text}) == [9 * HOUR, 0, -HOUR]


def test_a_copy_of_the_folders_date_in_the_file_is_not_the_events_time(tmp_path):
    rows = pl.DataFrame({"user": [1], "item": [7], "date": [date(2024, 3, 1)], "seen": [MARCH_1 * 1000 + 5000]})
    assert times(tmp_path, {"date=2024-03-01/0.parquet": rows}) == [5]


def test_of_two_unknown_times_the_nearer_is_used_with_a_warning(tmp_path, caplog):
    text = "user,item,shipped,ordered\n1,a,2024-03-04 08:00,2024-03-01 02:00\n"
    assert times(tmp_path, {"dt=2024-03-01/0.csv": text}) == [2 * HOUR]
    assert "'shipped', 'ordered' all hold times near" in caplog.text


@pytest.mark.parametrize("settings", [{"columns.timestamp": "date"}, {"columns.ignore": "ts"}])
def test_the_recipe_can_choose_the_folders_date(tmp_path, settings):
    assert times(tmp_path, {"date=2024-03-01/0.csv": "user,item,ts\n1,a,2024-03-01 10:00\n"}, settings) == [0]


def test_an_ignored_folder_gives_no_time(tmp_path):
    rows, _ = read(tmp_path, {"dt=2024-03-01/0.csv": "user,item\n1,a\n"}, {"columns.ignore": "dt"})
    assert "timestamp" not in rows.columns


def test_parts_from_before_the_log_had_times_keep_their_dates(tmp_path, caplog):
    parts = {
        "dt=2024-03-01/0.csv": "user,item\n1,a\n",
        "dt=2024-03-02/0.csv": "user,item\n2,a\n",
        "dt=2024-03-03/0.csv": "user,item,happened\n3,a,2024-03-03T01:00:00Z\n",
    }
    assert times(tmp_path, parts) == [0, DAY, 2 * DAY + HOUR]
    assert "2 rows of" in caplog.text


def test_dates_of_one_day_that_could_be_read_either_way_ask_for_their_format(tmp_path):
    parts = {"dt=2024-03-01/0.csv": "user,item,happened\n1,a,01/03/2024 10:00\n"}
    with pytest.raises(RecmillError, match=r"source\.date_format"):
        read(tmp_path, parts)
    assert times(tmp_path, parts, {"source.date_format": "%d/%m/%Y"}) == [10 * HOUR]


def test_parts_may_differ_in_all_but_the_columns_that_are_used(tmp_path, caplog):
    typed = pl.DataFrame({"user": [1], "item": [7], "rating": [1], "note": ["x"]})
    parts = {
        "0.csv": "",
        "1.parquet": typed.select("note").clear(),
        "2.parquet": typed,
        "3.parquet": pl.DataFrame({"Rating": ["2.5"], "item": ["7"], "user": ["2"], "device": [{"os": "x"}]}),
        "4.parquet": "",
        "5.csv": "other\n",
        "6.csv": "label,item,user,rating\n0,7,3,3\n",
    }
    rows, manifest = read(tmp_path, parts)
    assert rows.rows() == [("1", "7", 1), ("2", "7", 2.5), ("3", "7", 3)]
    assert manifest["read"]["rows_in"] == {"interactions": 3}
    assert "0.csv and 3 other parts" in caplog.text
    assert "3.parquet on, there are new columns" in caplog.text


LATE_RATINGS = {"1.csv": "user,item\n1,a\n", "2.csv": "user,item,rating,split\n2,a,1,test\n"}


def test_a_role_that_only_later_parts_have_leaves_the_task_as_it_was(tmp_path, caplog):
    assert read(tmp_path, LATE_RATINGS)[0].to_dict(as_series=False) == {
        "user_id": ["1", "2"],
        "item_id": ["a", "a"],
        "label": [1, 1],
    }
    assert "the earlier rows lack them: 'rating', 'split'" in caplog.text
    caplog.clear()
    read(tmp_path, {}, {"columns.ignore": "rating,split"})
    assert "new columns" not in caplog.text


def test_a_role_that_the_recipe_names_must_be_in_every_part(tmp_path):
    with pytest.raises(RecmillError, match=r"1\.csv has no header with a column rating"):
        read(tmp_path, LATE_RATINGS, {"columns.rating": "rating"})


def test_the_recipe_can_name_a_column_that_was_renamed(tmp_path):
    parts = {"1.csv": "user,item\n1,a\n", "2.csv": "who,item\n2,a\n"}
    assert read(tmp_path, parts, {"columns.user_id": "who"})[0]["user_id"].to_list() == ["1", "2"]


def test_an_attribute_is_empty_in_the_parts_that_lack_it(tmp_path):
    files = {
        "interactions.csv": "user,item\n1,a\n",
        "items/1.csv": "item,colour\na,red\n",
        "items/2.parquet": pl.DataFrame({"item": ["b"], "title": ["Hat"], "price": [2.5]}),
    }
    tables, _ = read_own(tmp_path, files)
    assert tables["raw_items"]["title"].to_list() == [None, "Hat"]
    fields = tables["item_fields"].select("item_id", "field", "value", "weight").rows()
    assert fields == [("a", "colour", "red", 1), ("b", "price", "", 2.5)]


INVOICES = pl.DataFrame(
    [
        ("1", "10", "France", 2.5, datetime(2011, 12, 8, 23, 59)),
        ("2", "10", "France", 0.0, datetime(2011, 12, 8)),
        ("3", "POST", "France", 9.0, datetime(2011, 12, 8)),
        (None, "10", "Spain", 10.0, datetime(2011, 12, 8)),
        ("5", "10", "France", 10.0, datetime(2011, 12, 9)),
        ("6", "10", None, 10.0, datetime(2011, 12, 8)),
        ("7", "11", "France", 10.0, datetime(2011, 2, 13)),
    ],
    ["user", "Stock Code", "Country", "UnitPrice", "InvoiceDate"],
    orient="row",
)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_where_keeps_rows_by_any_column_and_counts_the_others_without_validating_them(tmp_path, suffix):
    text = INVOICES.write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")
    parts = {f"shop={shop}/0.{suffix}": text if suffix == "csv" else INVOICES for shop in (9, 10)}
    where = "Country = 'France' and UnitPrice > 0 and InvoiceDate < '2011-12-09' and stock_code not in ('POST','M')"
    settings = {"columns.item_id": "Stock Code", "source.where": f"{where} and shop > 9"}
    rows, manifest = read(tmp_path, parts, settings)
    assert rows.select("user_id", "item_id").rows() == [("1", "10"), ("7", "11")]
    assert manifest["read"]["rows_in"] == {"interactions": 14}
    assert manifest["dropped"]["interactions_outside_where"] == 12


def test_a_cell_that_where_cannot_read_is_a_bad_row_only_if_it_would_decide(tmp_path):
    parts = {"0.csv": "user,item,shop,price\n1,a,x,2\n2,a,y,free\n3,a,x,free\n4,a\n"}
    settings = {"source.where": "shop = 'x' and price > 1"}
    with pytest.raises(RecmillError, match=r"needs a number in the column 'price', but .*0\.csv, line 4 has 'free'"):
        read(tmp_path, parts, settings)
    rows, manifest = read(tmp_path, parts, settings | {"source.bad_rows": "skip"})
    dropped = manifest["dropped"]
    assert (rows.height, dropped["interactions_outside_where"], dropped["interactions_bad_row"]) == (1, 1, 2)


def test_where_takes_a_column_for_null_in_the_parts_that_lack_it(tmp_path, caplog):
    parts = {"1.csv": "user,item\n1,a\n", "2.csv": "user,item,bot\n2,a,true\n3,a,false\n"}
    assert read(tmp_path, parts, {"source.where": "bot is not true"})[0]["user_id"].to_list() == ["1", "3"]
    assert "the column 'bot' is not in" in caplog.text


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("contry = 'France'", "names the column 'contry', .*\nIts columns are user, item, country"),
        ("country = 'france'", "leaves out 1 rows"),
        ("country = ", "is not valid SQL"),
        ("current_date > '2024-01-01'", "depends on the current time"),
    ],
)
def test_a_mistake_in_where_is_named(tmp_path, where, message):
    with pytest.raises(RecmillError, match=message):
        read(tmp_path, {"0.csv": "user,item,country\n1,a,France\n"}, {"source.where": where})


def test_a_part_that_was_delivered_twice_is_named(tmp_path, caplog):
    first, second, empty = "user_id,item_id\na,1\nb,2\n", "user_id,item_id\na,2\nb,1\n", "user_id,item_id\n"
    parts = {"1.csv": first, "2.csv": second, "2 (1).csv": second, "3.csv": empty, "4.csv": empty}
    read_own(tmp_path, {f"interactions/{name}": text for name, text in parts.items()})
    [warning] = [message for message in caplog.messages if "byte for byte" in message]
    assert ("2.csv" in warning, "2 (1).csv" in warning, "1.csv" in warning) == (True, True, False)
