"""Titles without an exact match are resolved by title.akas, cinemagoer's search and corrections."""

import csv
import gzip
import sqlite3
from contextlib import closing

import pytest
from imdb.parser.s3.importer import import_dir

from recmill import RecmillError
from tests import made_up
from tests.made_up import built, file_hashes, manifest, table
from tests.pipeline.stages.imdb.movies import enrich, film

# A MovieLens title, IMDb's look-alike, and how they are matched.
CASES = [
    ("Plain Sailing (1990)", ("Plain Sailing", 1990, "tvMiniSeries"), "title"),
    ("Stormy Harbor (1990)", ("Hafen im Sturm", 1991), "aka"),
    ("Dry Season (1990)", ("Trockenzeit", 1970), "unmatched"),
    ("Wet Season (1990)", ("Regenzeit", 1990, "tvSeries"), "unmatched"),
    ("Calm Waters (1990)", ("Unrelated", 1990), "unmatched"),
    ("Harbour Marshalls, The (1998)", ("The Harbour Marshals", 1998), "search"),
    ("Colourful Lighthouses (1998)", ("Leuchttürme", 1997), "search"),
    ("Midnight Junctionn (1988)", ("Midnight Junction", 1970), "unmatched"),
    ("Morning Junctionn (1988)", ("Morning Junction", 1988, "tvEpisode"), "unmatched"),
    ("Tin Soldier Story 2 (1999)", ("Tin Soldier Story", 1999), "unmatched"),
    ("Wedding Gift, The (1994)", ("The Wedding Guest", 1994), "unmatched"),
    ("Die (1990)", ("De", 1990), "unmatched"),
    ("Plain Sailings (1990)", ("Also Unrelated", 1990), "unmatched"),
]
TITLES = [title for title, _, _ in CASES]
# "Calm Waters" is another name of a film that a movie has already.
AKAS = [(1, "Stormy Harbor"), (2, "Dry Season"), (3, "Wet Season"), (0, "Calm Waters"), (6, "Colorful Lighthouses")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = made_up.write_imdb(
        tmp_path_factory.mktemp("imdb"),
        basics=[film(number, *row) for number, (_, row, _) in enumerate(CASES)],
        crew=[("tt0000000", "nm0000001,nm12345678"), ("tt0000001", "\\N")],
        principals=[("tt0000000", 1, "nm0000001", "director"), ("tt0000005", 1, "nm0000002", "actress")],
        names=[("nm0000001", "Ann Ash"), ("nm0000002", "Bo Birch")],
    )
    akas = "titleId\tordering\ttitle\n" + "".join(f"tt{number:07}\t1\t{title}\n" for number, title in AKAS)
    return made_up.write_folder(folder, {"title.akas.tsv.gz": gzip.compress(akas.encode())})


@pytest.fixture(scope="module")
def database(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("database") / "imdb.db"
    import_dir(str(folder), f"sqlite:///{path}")
    return path.rename(path.with_name("my #1 imdb?.db"))


@pytest.fixture(scope="module")
def from_database(database, tmp_path_factory):
    return enrich(tmp_path_factory.mktemp("odd [name]#"), TITLES, folder=database)


@pytest.mark.parametrize("number", range(len(CASES)), ids=TITLES)
def test_other_names_and_the_search_are_checked_for_year_kind_and_title(from_database, number):
    how = CASES[number][2]
    expected = (None if how == "unmatched" else f"tt{number:07}", how)
    assert table(from_database, "items").select("imdb_id", "imdb_match").row(number) == expected


def test_a_database_keeps_co_directors(from_database):
    assert made_up.attributes(from_database, "item", 0)[:2] == [("director", "Ann Ash"), ("director", "nm12345678")]
    assert ("cast", "Bo Birch") in made_up.attributes(from_database, "item", 5)


def test_a_folder_is_searched_only_if_asked_and_then_as_a_database_is(tmp_path, folder, from_database):
    assert manifest(enrich(tmp_path, TITLES, folder=folder))["imdb"]["by_match"] == {
        "aka": 1,
        "title": 1,
        "unmatched": 11,
    }
    searched = enrich(tmp_path, TITLES, folder=folder, settings={"imdb.search": True})
    assert file_hashes(searched) == file_hashes(from_database)


def test_without_cinemagoer_a_database_is_read_but_not_searched(tmp_path, database, monkeypatch):
    monkeypatch.setattr("pipeline.stages.raw_inputs.find_spec", lambda name: None)
    with pytest.raises(RecmillError, match=r"recmill\[cinemagoer\]"):
        enrich(tmp_path, TITLES, folder=database)
    assert manifest(enrich(tmp_path, TITLES, folder=database, settings={"imdb.search": False}))["imdb"]["matched"] == 2


def test_another_file_is_not_taken_for_a_database(tmp_path, folder):
    with pytest.raises(RecmillError, match="neither a folder nor a SQLite database"):
        enrich(tmp_path, TITLES, folder=folder / "title.crew.tsv.gz")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE other (a)")
    with pytest.raises(RecmillError, match=r"not a complete cinemagoer database \(no such table: title_basics"):
        enrich(tmp_path, TITLES, folder=tmp_path / "other.db")


def correct(tmp_path, folder, text, titles=TITLES[:4]):
    made_up.write_folder(tmp_path, {"fixes.csv": text})
    return enrich(tmp_path, titles, "0,0\n", {"imdb.corrections": tmp_path / "fixes.csv"}, folder=folder)


def test_a_correction_overrides_any_match_and_redoes_no_matching(tmp_path, folder):
    first = correct(
        tmp_path, folder, "movieId;imdbId\n0;5\n1;None\n2;https://www.imdb.com/title/tt0000000/?ref=x\n3;\n"
    )
    assert table(first, "items").select("imdb_id", "imdb_match").rows() == [
        ("tt0000005", "manual"),
        (None, "manual"),
        ("tt0000000", "manual"),
        (None, "unmatched"),
    ]
    assert ("director", "Ann Ash") in made_up.attributes(first, "item", 2)
    assert "imdb-match" not in built(correct(tmp_path, folder, "item_id,imdb_id\n0,tt7\n"))


def test_the_unmatched_are_listed_as_text_in_a_file_that_can_be_filled_in(tmp_path, folder):
    files = {"interactions.csv": "user,item\nu,-a\nu,b\n", "items.csv": "id,title\n-a,=1+1\nb,Plain Sailing (1990)\n"}
    settings = {"imdb.enabled": True, "imdb.path": folder}
    listed = (made_up.prepare_own(tmp_path, files, settings).path / "imdb_unmatched.csv").read_text(
        encoding="utf-8-sig"
    )
    assert list(csv.reader(listed.splitlines())) == [
        ["item_id", "imdb_id", "title", "year", "imdb_match"],
        ["'-a", "", "'=1+1", "", "unmatched"],
    ]
    made_up.write_folder(tmp_path, {"fixes.csv": listed.replace("-a,,", "-a,tt0000009,")})
    result = made_up.prepare_own(tmp_path, files, settings | {"imdb.corrections": tmp_path / "fixes.csv"})
    assert table(result, "items").select("item_id", "imdb_id").rows() == [("b", "tt0000000"), ("-a", "tt0000009")]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("1,nm123", r"fixes\.csv, line 2: imdb_id 'nm123' is not an IMDb id or none"),
        ("77,tt1", "item '77' is not in the source"),
        ("1,tt1\n1,1\n1,tt2", "item '1' is given two different titles"),
    ],
)
def test_a_wrong_correction_is_named(tmp_path, folder, lines, message):
    with pytest.raises(RecmillError, match=message):
        correct(tmp_path, folder, f"item_id,imdb_id\n{lines}\n")
