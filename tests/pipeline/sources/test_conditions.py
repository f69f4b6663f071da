"""A user's SQL condition means the same on text as on typed cells, and can do nothing but test rows."""

from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import TextFormat
from pipeline.sources.tables.condition_columns import TypedColumns
from pipeline.sources.tables.conditions import Condition

TYPED = pl.DataFrame(
    {
        "In Stock": [True, False, True, None],
        "stock": pl.Series([3, 0, 1, None], dtype=pl.UInt8),
        "price": [9.99, 3.0, 1050.0, float("nan")],
        "cost": [Decimal("10.00"), Decimal("2.50"), Decimal("900.00"), None],
        "code": ["007", "7", "85123A", None],
        "order": [16_777_217, 16_777_216, 5, None],
        "brand": ["Acme", "O'Neil", "NA", None],
        "added": [date(2024, 1, 31), date(2024, 2, 1), date(2023, 12, 13), None],
        "at": [datetime(2024, 1, 31, 23, tzinfo=UTC), datetime(2024, 2, 1, 1, tzinfo=UTC), None, None],
    }
)
TEXT = pl.DataFrame(
    {
        "In Stock": ["TRUE", "no", "Yes", ""],
        "stock": ["3.0", "0.0", "1.0", ""],
        "price": ["9,99 €", "3", "1.050,00", "n/a"],
        "cost": ["$10.00", "$2.50", "$900", ""],
        "code": ["007", "7", "85123A", ""],
        "order": ["16777217", "16777216", "5", "NULL"],
        "brand": [" Acme", "O'Neil", "NA", ""],
        "added": ["31/01/2024", "01/02/2024", "13/12/2023", ""],
        "at": ["1706742000", "1706749200", "", ""],
    }
)


def rows_where(text: str, table: pl.DataFrame, text_format: TextFormat | None = None) -> list[int]:
    return Condition(text, "--where").holds(TypedColumns(table, text_format)).arg_true().to_list()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in_stock and price < 50", [0]),
        ('NOT "In Stock"', [1]),
        ("(inStock) or price = 3 -- a comment", [0, 1, 2]),
        ("in_stock = 1", [0, 2]),
        ("in_stock = 'yes'", [0, 2]),
        ("in_stock = false", [1]),
        ("in_stock is not true", [1, 3]),
        ("stock", [0, 2]),
        ("stock - 2 < 0", [1, 2]),
        ("price > 50", [2]),
        ("price = 9.99", [0]),
        ("price < '50'", [0, 1]),
        ("50 > price", [0, 1]),
        ("(price) * 2 > 10", [0, 2]),
        ("price > cost", [1, 2]),
        ("price between 1 and cost", [0]),
        ("price not between -1 and 5 and stock", [0, 2]),
        ("price is null", [3]),
        ("coalesce(stock, 0) = 0", [1, 3]),
        ("code = '007'", [0]),
        ("code = 7", [1]),
        ("code in (007, '85123A')", [0, 2]),
        ("code not like '0%'", [1, 2]),
        ("order = 16777217", [0]),
        ("order like '167%'", [0, 1]),
        ("brand <> 'Acme'", [1, 2]),
        ("brand = 'O''Neil' or brand = ''", [1, 3]),
        ("lower(brand) in ('acme', 'select')", [0]),
        ("added >= '2024-01-01'", [0, 1]),
        ("added in ('2024-01-31', '2024-02-01')", [0, 1]),
        ("added < date '2024-02-01'", [0, 2]),
        ("extract(year from added) = 2023", [2]),
        ("added < now() - interval '7 days'", [0, 1, 2]),
        ("at < '2024-02-01'", [0]),
        ("at < '2024-02-01T03:00+01:00'", [0, 1]),
        ("true", [0, 1, 2, 3]),
    ],
)
def test_a_condition_means_the_same_on_text_as_on_typed_cells(text, expected):
    assert rows_where(text, TYPED) == expected
    assert rows_where(text, TEXT) == expected
    # A partition may be empty, or hold just the one row that says nothing of the types.
    assert rows_where(text, TEXT.clear()) == []
    assert rows_where(text, TEXT[3:]) == ([0] if 3 in expected else [])


def test_digits_are_text_to_a_function_of_text():
    assert rows_where("starts_with(invoice, '53')", pl.DataFrame({"invoice": ["536365", "540000"]})) == [0]


def test_a_list_column_can_be_searched():
    assert rows_where("'red' = any(colours)", pl.DataFrame({"colours": [["blue"], ["red", "blue"], None]})) == [1]


def test_an_ambiguous_number_needs_the_decimal_mark():
    table = pl.DataFrame({"price": ["1,234"]})
    with pytest.raises(RecmillError, match="'1,234' in the table may have decimals or thousands"):
        rows_where("price < 50", table)
    assert rows_where("price < 50", table, TextFormat(decimal=",")) == [0]


def test_a_condition_tells_which_columns_it_names():
    condition = Condition("inStock and cast(Price as integer) < 5 and added > date '2024-01-01'", "--where")
    assert condition.columns_in(TEXT.columns) == ["In Stock", "price", "added"]
    assert not condition.reads_clock
    assert Condition("added > current_date", "--where").reads_clock


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "cannot be ' '"),
        ("colour = 'red'", "names the column 'colour', which the table does not have.\nIts columns are In Stock, "),
        ('brand = "Acme"', "Text goes in single quotes"),
        ("price < 50 in_stock", "is not valid SQL"),
        ("price <", "is not valid SQL"),
        ("brand = 'Acme", "has a stray '"),
        ("price < 5) or (true", r"has a stray \)"),
        ("price + 1", "is not true or false"),
        ("brand > 5", "needs a number in the column 'brand', but the table has 'Acme' there"),
        ("brand and stock", "needs true or false in the column 'brand'"),
        ("added > '2024-02-30'", "'2024-02-30' is no date"),
        ("added > '31/01/2024'", "neither a number nor a date"),
        ("price < avg(price)", "one row at a time"),
        ("true; drop table items", "has a stray ;"),
        ("code in (SELECT code FROM read_csv('items.csv'))", "is a query"),
        ("exists (/* */ from read_csv('items.csv'))", "is a query"),
        pytest.param(" or ".join(["stock"] * 5000), "past the limit", id="long"),
    ],
)
def test_a_bad_condition_is_refused_with_its_cause(text, message):
    with pytest.raises(RecmillError, match=message):
        rows_where(text, TEXT)


def test_the_longest_condition_is_evaluated():
    assert rows_where(" or ".join(["stock"] * 500), TYPED) == [0, 2]
