"""Each MovieLens release is read correctly, and a wrong or damaged copy is refused."""

import csv
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recmill
from pipeline.config.recipe import Reading
from pipeline.sources.catalog import Layout
from pipeline.sources.readers import movielens
from pipeline.sources.tables.archive import Archive, Part
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.table_reader import TableReader
from recmill import RecmillError
from tests import made_up
from tests.made_up import BARE, CSV, DAT, attributes, file_hashes, manifest, prepare, stage_table, table


def test_a_csv_release(tmp_path):
    result = prepare(tmp_path, CSV)
    rows = made_up.with_ids(result).select("user_id", "item_id", "rating", "timestamp").rows()
    assert rows == [("1", "1", 4.0, 100), ("1", "2", 2.5, 101), ("2", "2", 5.0, 102), ("10", "3", 3.5, 103)]
    assert attributes(result, "item", 0) == [
        ("genre", "Comedy"),
        ("genre", "Drama"),
        ("id", "1"),
        ("year", "1995-1999"),
    ]
    assert attributes(result, "item", 1) == [("id", "2"), ("year", "2000-2004")]
    assert attributes(result, "item", 2) == [("genre", "War"), ("id", "3")]
    assert stage_table(result, "read", "raw_tags")["tag"].to_list() == ["cat", 'so "bad", good']
    assert stage_table(result, "read", "raw_items")["imdb_id"].to_list() == ["tt0012345", "tt12345678", None]


@pytest.mark.parametrize(("recipe", "encoding"), [("ml-1m-gmcf", "latin-1"), ("ml-10m-tags", "utf-8")])
def test_each_release_is_read_in_its_own_encoding(tmp_path, recipe, encoding):
    assert table(prepare(tmp_path, DAT, recipe=recipe, encoding=encoding), "items")["title"][0] == "Café: Two (1999)"


def test_another_encoding_is_an_error_until_it_is_named(tmp_path):
    with pytest.raises(RecmillError, match=r"(?s)movies\.csv, line 2: this is not utf-8 text.*source\.encoding"):
        prepare(tmp_path, CSV, encoding="cp1252")
    result = prepare(tmp_path, CSV, {"source.encoding": "cp1252"}, encoding="cp1252")
    assert table(result, "items")["title"][0] == "Café, The (1999)"


@pytest.mark.parametrize(("encoding", "settings"), [("utf-8", {"source.encoding": "utf-8"}), ("utf-8-sig", {})])
def test_a_latin_1_release_saved_as_utf_8_is_read_by_the_setting_or_its_bom(tmp_path, encoding, settings):
    result = prepare(tmp_path, DAT, settings, recipe="ml-1m-gmcf", encoding=encoding)
    assert table(result, "items")["title"][0] == "Café: Two (1999)"


def test_ml_100k(tmp_path):
    def flags(*positions):
        return "|".join(str(int(position in positions)) for position in range(19))

    files = {
        "u.data": "1\t1\t4\t100\n1\t2\t2\t101\n2\t3\t5\t102\n",
        "u.item": f"1|Café (1999) |01-Jan-2000||http://x|{flags(1, 18)}\n2|unknown||||{flags(0)}\n"
        f"3|Tape (1995) (V)|01-Jan-1995|||{flags(15)}\n",
        "u.user": "1|24|M|technician|02139\n2|56|F|other|T8H1N\n",
    }
    result = prepare(tmp_path, files, recipe="ml-100k", encoding="latin-1")
    assert table(result, "items")["title"].to_list() == ["Café (1999)", "unknown", "Tape (1995) (V)"]
    assert [attributes(result, "item", index) for index in range(3)] == [
        [("genre", "Action"), ("genre", "Western"), ("id", "1"), ("year", "1995-1999")],
        [("id", "2")],
        [("genre", "Sci-Fi"), ("id", "3"), ("year", "1995-1999")],
    ]
    assert attributes(result, "user", 0) == [
        ("age", "18-24"),
        ("gender", "M"),
        ("id", "1"),
        ("occupation", "technician"),
    ]
    assert ("age", "56+") in attributes(result, "user", 1)


def test_users_codes_are_spelled_out_and_a_user_without_a_row_keeps_the_id(tmp_path):
    result = prepare(tmp_path, DAT | {"users.dat": "1::F::1::10::02139\n"}, recipe="ml-1m-gmcf", encoding="latin-1")
    expected = [("age", "under 18"), ("gender", "F"), ("id", "1"), ("occupation", "K-12 student")]
    assert attributes(result, "user", 0) == expected
    assert attributes(result, "user", 1) == [("id", "2")]
    assert manifest(result)["attributes"]["users_with_id_only"] == 1


def test_numeric_references_in_titles_are_resolved(tmp_path):
    result = prepare(tmp_path, DAT | {"movies.dat": "1::And&#8230;Law&copy (1956)::Drama\n"}, recipe="ml-10m-tags")
    assert table(result, "items")["title"].to_list() == ["And…Law&copy (1956)", None]


def test_tags_stay_text(tmp_path):
    tags = ['"so bad"=good', ":-)", "NA", "null", "a::b", "ends:", "007"]
    lines = "".join(f"1::{movie}::{tag}::100\n" for movie, tag in enumerate(tags))
    result = prepare(tmp_path, DAT | {"tags.dat": lines + "1::9:: ::100\n"}, recipe="ml-10m-tags")
    assert stage_table(result, "read", "raw_tags")["tag"].to_list() == tags
    assert manifest(result)["dropped"]["read"]["tags_empty"] == 1


def test_of_a_repeated_pair_the_latest_rating_is_kept_and_the_rest_counted(tmp_path):
    result = prepare(tmp_path, CSV | {"ratings.csv": CSV["ratings.csv"] + "1,1,1.0,300\n1,1,5.0,200\n"})
    assert table(result, "interactions").select("rating", "timestamp").row(0) == (1.0, 300)
    assert manifest(result)["dropped"]["read"]["interactions_repeated_pair"] == 2


def resaved(text, order=lambda row: row, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(map(order, csv.reader(io.StringIO(text))))
    return out.getvalue()


AS_PEOPLE_SAVE_THEM = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \n") + ",,,\n",
    "title": lambda text: "MovieLens export,,\n\n" + text,
    "all quoted": lambda text: resaved(text, quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": lambda text: resaved(text, delimiter=";").replace(".", ","),
    "tabs": lambda text: resaved(text, delimiter="\t"),
    "columns reversed": lambda text: resaved(text, order=reversed),
    "rows reversed": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "upper-case header": lambda text: text.replace("movieId", "MOVIEID"),
    "through pandas": lambda text: text.replace("0012345,", "12345.0,").replace(",100\n", ",100.0\n"),
    "dates": lambda text: re.sub(r",10(\d)$", r",1970-01-01 00:01:4\1", text, flags=re.MULTILINE),
    "zeros lost": lambda text: text.replace("0012345", "12345"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("clean"), CSV)


@pytest.mark.parametrize("variant", AS_PEOPLE_SAVE_THEM)
def test_files_as_people_save_them_give_the_same_tables(tmp_path, clean, variant):
    result = prepare(tmp_path, {name: AS_PEOPLE_SAVE_THEM[variant](text) for name, text in CSV.items()})
    for name in ("raw_interactions", "raw_user_index", "raw_item_index", "raw_items", "raw_tags", "item_fields"):
        assert stage_table(result, "read", name).equals(stage_table(clean, "read", name))


@pytest.mark.parametrize("inside", ["", "ml-20m/", "Downloads/ml-20m/"])
def test_a_zip_gives_the_same_tables_as_a_folder(tmp_path, clean, inside):
    source = made_up.write_zip(tmp_path / "a.zip", CSV | {"__MACOSX/._ratings.csv": "\0"}, inside)
    result = recmill.prepare("ml-20m-tags", source=source, settings=BARE, data_dir=tmp_path / "data")
    assert file_hashes(result) == file_hashes(clean)


BAD_LINES = {
    "3,1,four,100": "rating 'four' is not a number",
    "3,1,45,100": "rating '45' is not a number from 0.5 to 5",
    "3,1,nan,100": "rating 'nan'",
    "3,1,4,5,100": "it has 5 fields, not 4",
    "3,1": "it has 2 fields, not 4",
    ",1,4,100": "userId '' is not a whole number",
    "3,1,4,1.15054E+09": r"timestamp '1.15054E\+09' is not a Unix time",
    "3,1,4,2024-02-30": "timestamp '2024-02-30' is not a Unix time",
}


@pytest.mark.parametrize("line", BAD_LINES)
def test_a_bad_line_is_named_or_else_skipped_and_counted(tmp_path, monkeypatch, line):
    monkeypatch.setattr("pipeline.sources.tables.text.BLOCK_CHARACTERS", 20)
    files = CSV | {"ratings.csv": f"{CSV['ratings.csv']}\n{line}\n4,1,1,1\n"}
    with pytest.raises(RecmillError, match=rf"ratings\.csv, line 7: {BAD_LINES[line]}"):
        prepare(tmp_path, files)
    result = prepare(tmp_path, files, {"source.bad_rows": "skip"})
    assert table(result, "interactions").height == 5
    assert manifest(result)["dropped"]["read"]["interactions_bad_row"] == 1


@pytest.mark.parametrize(
    ("files", "recipe", "message"),
    [
        (DAT | {"ratings.dat": "1::1::4::1\n\n1::2"}, "ml-10m-tags", r"ratings\.dat, line 3: it has 2 fields"),
        (DAT | {"tags.dat": "1::1::a::1\n1::cat\n"}, "ml-10m-tags", r"tags\.dat, line 2: it has 2 fields"),
        (CSV | {"tags.csv": CSV["tags.csv"] + '1,2,"open,1\n1,3,b,1\n'}, "ml-20m-tags", "line 4: a quoted field"),
        (CSV | {"ratings.csv": "1,1,4.0,100\n"}, "ml-20m-tags", r"ratings\.csv has no header"),
        (CSV | {"ratings.csv": made_up.ratings_csv([])}, "ml-20m-tags", r"ratings\.csv holds no rows"),
        (DAT | {"movies.dat": "1::A::War\n", "users.dat": ""}, "ml-1m-gmcf", r"users\.dat holds no rows"),
        (CSV, "ml-1m-gmcf", r"has no ratings\.dat or movies\.dat or users\.dat"),
        ({f"{d}/{name}": text for d in "ab" for name, text in CSV.items()}, "ml-20m-tags", "more than one release"),
    ],
)
def test_a_wrong_source_is_refused(tmp_path, files, recipe, message):
    with pytest.raises(RecmillError, match=message):
        prepare(tmp_path, files, recipe=recipe)
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[: len(data) // 2], lambda data: data[:60] + b"\xff\xff" + data[62:], lambda _: b"<html>"],
)
def test_a_truncated_or_damaged_zip_is_refused(tmp_path, corrupt):
    source = made_up.write_zip(tmp_path / "a.zip", CSV)
    source.write_bytes(corrupt(source.read_bytes()))
    with pytest.raises(RecmillError, match=r"a\.zip is truncated, damaged or not a zip"):
        recmill.prepare("ml-20m-tags", source=source, settings=BARE, data_dir=tmp_path / "data")
    assert not list(tmp_path.rglob("*.parquet"))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.text("ab ,;:\"'\né\\", max_size=8).map(str.strip), max_size=8), st.integers(1, 60))
def test_any_tag_survives_any_block_size(tmp_path_factory, tags, block_size):
    text = io.StringIO()
    csv.writer(text).writerows([("userId", "movieId", "tag", "timestamp"), *((1, 2, tag, 3) for tag in tags)])
    one_line_tags = [tag for tag in tags if "\n" not in tag]
    files = {"tags.csv": text.getvalue(), "tags.dat": "".join(f"1::2::{tag}::3\n" for tag in one_line_tags)}
    folder = made_up.write_folder(tmp_path_factory.mktemp("tags"), files)
    reader = TableReader(SourceFiles(Layout(), {name: [Part(Archive(folder), name)] for name in files}), Reading())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.sources.tables.text.BLOCK_CHARACTERS", block_size)
        assert reader.read("tags.csv", movielens.TAGS)["tag"].to_list() == tags
        assert reader.read("tags.dat", movielens.TAGS, "::")["tag"].to_list() == one_line_tags
