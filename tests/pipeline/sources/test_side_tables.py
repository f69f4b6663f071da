"""Tables of items and tags come in the shapes in which datasets are published."""

import json

import polars as pl
import pytest

import recmill
from pipeline.inspection.new_items import read_new_items
from pipeline.store.artifact import Artifact
from recmill import RecmillError
from tests.made_up import csv_text, manifest, prepare_own, read_own, shop_csv, table

RATINGS = {"ratings.csv": csv_text("user_id,book_id,rating", [("u", item, 3) for item in (1, 2, 3)])}
TAGS_ON = {"word2vec.enabled": True, "word2vec.vectors": "train"}


def read_items(tmp_path, items, settings=None, name="items.csv"):
    tables, manifest = read_own(tmp_path, RATINGS | {name: items}, settings)
    return tables["item_fields"].select("item_id", "field", "value").rows(), tables, manifest


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"tags.csv": "tag_id,tag_name\n0,calm\n"}, "has no column item_id"),
        ({"tags.csv": b"item,tag\n1,d\xe9j\xe0\n"}, "not utf-8"),
        ({"tags.csv": "item,tag\n", "tags.tsv": "item\ttag\n"}, "has both"),
        ({"tags.parquet": "PAR1"}, "not Parquet"),
    ],
)
def test_tags_stop_a_run_only_if_they_are_used(tmp_path, files, error):
    assert read_own(tmp_path, RATINGS | files)[0]["raw_interactions"].height == 3
    with pytest.raises(RecmillError, match=error):
        read_own(tmp_path, {}, TAGS_ON)


def test_a_setting_may_name_a_column_of_unused_tags(tmp_path):
    files, settings = RATINGS | {"tags.csv": "item,word\n1,calm\n"}, {"columns.tag": "word"}
    assert read_own(tmp_path, files, settings)[0]["raw_tags"].is_empty()
    assert read_own(tmp_path, files, settings | TAGS_ON)[0]["raw_tags"]["tag"].to_list() == ["calm"]


@pytest.mark.parametrize("books", ["shelf,floor\na,1\n", "book_id,year\n1,soon\n", b"book_id,title\n1,\xe9\n"])
def test_a_table_under_a_guessed_name_that_cannot_be_read_is_passed_over(tmp_path, books):
    _, tables, manifest = read_items(tmp_path, books, name="books.csv")
    [warning] = manifest["read"]["warnings"]
    assert tables["raw_items"].is_empty()
    assert warning.startswith("books.csv may be the table of items, but is not used: ")
    assert str(tmp_path) not in warning
    with pytest.raises(RecmillError, match=r"books\.csv"):
        read_own(tmp_path, {}, {"source.items": "books.csv"})


@pytest.mark.parametrize(
    ("book_ids", "third", "joined_on"),
    [((3, 900, 901), "C", "'id'"), ((3, 2, 1), "A", "'book_id'"), ((1, 2, 3), "C", "")],
)
def test_of_two_ids_the_one_that_the_interactions_use_is_joined(tmp_path, caplog, book_ids, third, joined_on):
    items = csv_text("id,book_id,title", zip((1, 2, 3), book_ids, "ABC", strict=True))
    tables = read_items(tmp_path, items, name="books.csv")[1]
    for name in ("raw_items", "item_columns"):
        assert tables[name].filter(item_id="3")["title"].item() == third
    assert (f"It is joined on {joined_on}" in caplog.text) == bool(joined_on)


LONG = "item_id,title,genre_id,size\n1,A,7,s\n1,A,8,s\n2,B,7,m\n2,B,9,m\n2,B,9,m\n3,C,,m\n"


@pytest.mark.parametrize("settings", [{}, {"columns.lists": "genre_id"}])
@pytest.mark.parametrize("name", ["items.csv", "items.parquet"])
def test_a_row_for_each_item_and_genre_gives_all_genres(tmp_path, settings, name):
    rows, tables, manifest = read_items(tmp_path, LONG if "csv" in name else pl.read_csv(LONG.encode()), settings, name)
    assert [item + value for item, _, value in rows] == ["17", "18", "1s", "27", "29", "2m", "3m"]
    assert tables["item_columns"]["genre_id"].to_list() == ["7|8", "7|9", ""]
    assert manifest["dropped"]["items_repeated_id"] == 1


@pytest.mark.parametrize(
    ("items", "settings", "values"),
    [
        (LONG, {"columns.categories": "genre_id"}, "8s9mm"),
        ("id,colour\n1,r\n2,g\n3,g\n1,b\n", {}, "bgg"),
        ("id,colour,stock\n1,r,5\n2,g,5\n1,b,4\n2,r,3\n", {}, "b4r3"),
        (
            "id,colour,day\n1,r,2024-01-01\n2,g,2024-01-01\n1,b,2024-01-02\n2,r,2024-01-02\n",
            {},
            "b2024-01-02r2024-01-02",
        ),
    ],
)
def test_a_later_version_of_a_row_replaces_it(tmp_path, items, settings, values):
    assert "".join(value for _, _, value in read_items(tmp_path, items, settings)[0]) == values


def test_new_items_are_read_with_the_id_and_the_long_form_of_the_source(tmp_path):
    items = csv_text("id,book_id,genre", [(item, 900 + item, genre) for item in (1, 2, 3) for genre in "xy"])
    result = prepare_own(tmp_path, RATINGS | {"items.csv": items})
    pl.DataFrame({"id": 4, "book_id": 1, "genre": ["x", "y"]}).write_ndjson(tmp_path / "new.jsonl")
    new = read_new_items(Artifact(result.path, manifest(result)), tmp_path / "new.jsonl", pl.Series(["1", "2", "3"]))
    assert new.items["item_id"].to_list() == ["4"]
    assert new.rows["item_attributes.parquet"]["value"].to_list() == ["x", "y"]


def test_joined_names_and_urls_get_hints_that_work(tmp_path, caplog):
    genres = ["Calm, Loud", "Calm, Odd", "Loud, Odd", "Odd", "Calm"]
    authors, urls = ["Lee, Ann", "Lee, Bo", "Ng, Cy", "Ng, Cy", "Ng, Cy"], [f"https://a.invalid/{n}" for n in range(5)]
    items = pl.DataFrame({"id": range(5), "genre": genres, "author": authors, "url": urls}).write_csv()
    read_items(tmp_path, items)
    assert "lists of only 3 names" in caplog.text
    assert "--set columns.lists=genre --set 'columns.list_separator=,'" in caplog.text
    assert "its own value of 'url', so" in caplog.text
    assert "columns.lists=author" not in caplog.text
    rows = read_items(tmp_path, items, {"columns.lists": "genre", "columns.list_separator": ","})[0]
    assert {value for _, field, value in rows if field == "genre"} == {"Calm", "Loud", "Odd"}


@pytest.mark.parametrize("name", ["items.jsonl", "items.parquet"])
def test_nested_columns_are_passed_over_with_a_message(tmp_path, caplog, name):
    record = {"rank": {"toys": 3}, "id": 1, "vector": [0.5], "paths": [["a", "b"]], "sizes": [38, 40]}
    items = json.dumps(record) if "json" in name else pl.DataFrame([record])
    assert read_items(tmp_path, items, name=name)[0] == [("1", "sizes", "38"), ("1", "sizes", "40")]
    assert "passed over: 'rank', 'vector', 'paths'" in caplog.text


def test_amazons_reviews_and_metadata_need_no_setting(tmp_path):
    review = {"reviewerID": "A1", "asin": "B1", "helpful": [0, 0], "overall": 5.0, "unixReviewTime": 1_400_000_000}
    meta = {"asin": "B1", "title": "Soap", "salesRank": {"Beauty": 9}, "price": 2.5}
    tables = read_own(tmp_path, {"reviews_Beauty_5.json": json.dumps(review), "meta_Beauty.json": f"{meta}\n"})[0]
    assert tables["raw_interactions"].rows() == [("A1", "B1", 5, 1_400_000_000)]
    assert tables["item_fields"].rows() == [("B1", "price", "", 2.5)]


def test_recboles_types_give_the_kinds(tmp_path):
    header = "item_id:token\ttitle:token_seq\tcode:token\tclass:token_seq\tprice:float\tvector:float_seq\n"
    files = {
        "a.inter": "user_id:token\titem_id:token\nu\t1\n",
        "a.item": header + '1\t"Red hat\t1.5\tx y\t3\t0.1 0.2\n',
    }
    tables = read_own(tmp_path, files)[0]
    assert tables["raw_items"]["title"].to_list() == ['"Red hat']
    expected = [("class", "x", 1), ("class", "y", 1), ("code", "1.5", 1), ("price", "", 3)]
    assert tables["item_fields"].drop("item_id").rows() == expected


@pytest.mark.parametrize(
    "settings", [{"task": "ratings", "split.test": 0}, {"task": "next-item", "labels.threshold": 0}]
)
def test_an_export_to_recbole_reads_back(tmp_path, settings):
    items = csv_text("id,colours", [(item, f"red|c{item % 2}") for item in range(10)])
    first = prepare_own(tmp_path, {"interactions.csv": shop_csv(users=3), "items.csv": items}, settings)
    recmill.export(first.path, format="recbole", out=tmp_path / "export", data_dir=tmp_path / "data")
    back = recmill.prepare("custom", source=tmp_path / "export", settings={"task": settings["task"]}, data_dir=tmp_path)
    columns = ["user_idx", "item_idx", "split", *(["rating"] if settings["task"] == "ratings" else [])]
    assert table(back, "interactions").select(columns).equals(table(first, "interactions").select(columns))
    assert table(back, "item_attributes").height == table(first, "item_attributes").height == 30
