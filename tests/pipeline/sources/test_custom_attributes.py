"""The extra columns of a user's own tables become attributes of the right kind."""

import polars as pl
import pytest

from recmill import RecmillError
from tests.made_up import prepare_own, read_own, table

INTERACTIONS = {"interactions.csv": "user,item\nu,a\nu,b\nv,c\n"}


def read_attribute(tmp_path, values, settings=None, name="items.csv"):
    """Read one attribute column, and return its kind and each item's (value, weight) pairs."""
    items = pl.DataFrame({"id": [*"abc"][: len(values)], "^Size$": values})
    tables, manifest = read_own(
        tmp_path, INTERACTIONS | {name: items.write_csv() if "csv" in name else items}, settings
    )
    rows = tables["item_fields"]
    pairs = [rows.filter(item_id=item).select("value", "weight").rows() for item in items["id"]]
    return manifest["read"]["attribute_kinds"]["items"]["^size$"], pairs


def unweighted(*of_items):
    return [[(value, 1) for value in values.split()] for values in of_items]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["red", "NA", ""], "categories", unweighted("red", "NA", "")),
        (["02139", "10115"], "categories", unweighted("02139", "10115")),
        (["18.0", "", "25.0"], "categories", unweighted("18", "", "25")),
        (["São\xa0Paulo"], "categories", [[("São Paulo", 1)]]),
        (["TRUE", "False"], "categories", unweighted("true", "false")),
        (["x|y | x", "z", ""], "lists", unweighted("x y", "z", "")),
        (["['x', \"it's\"]", "['y' 'z']", "[]"], "lists", unweighted("it's x", "y z", "")),
        (['["caf\\u00e9", 7, null]', "[x, y]"], "lists", unweighted("7 café", "x y")),
        (["2.5", "NA", "-1,000.5"], "numbers", [[("", 2.5)], [], [("", -1000.5)]]),
        (["2,5", "1.000"], "numbers", [[("", 2.5)], [("", 1000)]]),
        (["The red, red hat of a Cat's friend"], "text", unweighted("cat's friend hat red")),
    ],
)
def test_a_columns_kind_is_inferred_from_its_values(tmp_path, values, kind, expected):
    assert read_attribute(tmp_path, values) == (kind, expected)


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([["x|y", None, "z"], [], None], "lists", unweighted("x|y z", "", "")),
        ([2.5, float("nan")], "numbers", [[("", 2.5)], []]),
        ([18, None], "categories", unweighted("18", "")),
    ],
)
def test_parquets_lists_and_missing_values(tmp_path, values, kind, expected):
    assert read_attribute(tmp_path, values, name="items.parquet") == (kind, expected)


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        (["18", "40"], {"columns.numbers": ["^size$"]}, [[("", 18)], [("", 40)]]),
        (["7.5", "8.5", "XL"], {"columns.categories": ["^size$"]}, unweighted("7.5", "8.5", "XL")),
        (["x, y"], {"columns.lists": ["^size$"], "columns.list_separator": ","}, unweighted("x y")),
        (
            [" ".join(f"w{n:02}" for n in range(30))],
            {"columns.text": ["^size$"]},
            unweighted(" ".join(f"w{n:02}" for n in range(20))),
        ),
    ],
)
def test_the_recipe_states_a_kind(tmp_path, values, settings, expected):
    assert read_attribute(tmp_path, values, settings)[1] == expected


def test_a_word_among_numbers_and_a_vector_are_refused(tmp_path):
    with pytest.raises(RecmillError, match=r"line 4: \^Size\$ 'XL' is not a number \(columns\.categories"):
        read_attribute(tmp_path / "a", ["7.5", "8.5", "XL"])
    with pytest.raises(RecmillError, match=r"'\$2.50' is not a number"):
        read_attribute(tmp_path / "c", ["$2.50", "$4"])
    with pytest.raises(RecmillError, match=r"columns\.ignore"):
        read_attribute(tmp_path / "b", [[0.1, 0.2]], {"columns.lists": "^size$"}, name="items.parquet")


def test_title_year_and_a_second_id(tmp_path):
    items = "item_id,ID,Title,Year,Price\na,1,Red Hat (1991),,2.5\nb,2,,2003.0,10\n"
    result = prepare_own(tmp_path, INTERACTIONS | {"items.csv": items}, {"columns.text": "title"})
    assert table(result, "items")["title"].to_list() == ["Red Hat (1991)", None, None]
    rows = table(result, "item_attributes")
    assert sorted(rows.filter(item_idx=0).select("field", "value", "weight").rows()) == [
        *(("id", "a", 1), ("id column", "1", 1), ("price", "", 2.5)),
        *(("title", "1991", 1), ("title", "hat", 1), ("title", "red", 1), ("year", "1990-1994", 1)),
    ]
    assert rows.filter(field="year")["value"].to_list() == ["1990-1994", "2000-2004"]
    assert rows.filter(field="price")["attribute_idx"].n_unique() == 1
