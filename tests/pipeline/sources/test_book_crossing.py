"""Both layouts of Book-Crossing give the same dataset."""

import pytest

import recmill
from recmill import RecmillError
from tests import made_up
from tests.made_up import attributes, csv_text, file_hashes, manifest, prepare, table, with_ids

NO_FILTER = {"filter.listed_items": False, "filter.min_item_rows": 0}
ORIGINAL = {
    "BX-Books.csv": (
        '"ISBN";"Book-Title";"Book-Author";"Year-Of-Publication";"Publisher";"Image-URL-S"\r\n'
        '"01";"A \\"B\\"; C";"Author";"2000";"Ash &amp; Oak";"x"\r\n'
        '"000000001X";"The Café of the Café";"AUTHOR";"0";"Elm";"x"\r\n'
        '"03";"Shifted\\"";"Bo Birch";"1999";"Elm";"x"\r\n'
    ),
    "BX-Users.csv": (
        '"User-ID";"Location";"Age"\r\n"1";"old\\\ntown, north, erewhon";NULL\r\n'
        '"2";"port, \\"n/a\\", oz";"244"\r\n"3";"hill, ,";"18"\r\n'
    ),
    "BX-Book-Ratings.csv": (
        '"User-ID";"ISBN";"Book-Rating"\r\n"1";"01";"0"\r\n"2";"000000001x";"10"\r\n"3";"03";"5"\r\n'
    ),
}
KAGGLE = {
    "Books.csv": (
        "ISBN,Book-Title,Book-Author,Year-Of-Publication,Publisher,Image-URL-S\n"
        '01,"A \\B\\""; C""",Author,2000,Ash &amp; Oak,x\n'
        "000000001X,The Café of the Café,AUTHOR,0,Elm,x\n"
        '03,"Shifted\\"";Bo Birch""",1999,Elm,x,\n'
    ),
    "Users.csv": (
        'User-ID,Location,Age\n1,"old\ntown, north, erewhon",\n2,"port, \\n/a\\"", oz""",244.0\n3,"hill, ,",18.0\n'
    ),
    "Ratings.csv": "User-ID,ISBN,Book-Rating\n1,01,0\n2,000000001x,10\n3,03,5\n",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("original"), ORIGINAL, NO_FILTER, "book-crossing-gmcf", "latin-1")


def test_escapes_references_and_isbns(original):
    assert with_ids(original).select("user_id", "item_id", "title", "rating").rows() == [
        ("1", "01", 'A "B"; C', 0),
        ("2", "000000001X", "The Café of the Café", 10),
        ("3", "03", 'Shifted"', 5),
    ]
    assert "timestamp" not in table(original, "interactions").columns


def test_the_attributes_of_books(original):
    assert attributes(original, "item", 0) == [
        *(("author", "Author"), ("id", "01"), ("publisher", "Ash & Oak")),
        *(("title_word", "b"), ("title_word", "c"), ("year", "2000-2004")),
    ]
    expected = [("author", "Author"), ("id", "000000001X"), ("publisher", "Elm"), ("title_word", "café")]
    assert attributes(original, "item", 2) == expected


def test_a_missing_or_absurd_age_is_no_attribute(original):
    assert [attributes(original, "user", index) for index in range(3)] == [
        [("country", "erewhon"), ("id", "1")],
        [("country", "oz"), ("id", "2")],
        [("age", "18-24"), ("id", "3")],
    ]


def test_kaggles_layout_gives_the_same_dataset(tmp_path, original):
    assert file_hashes(prepare(tmp_path, KAGGLE, NO_FILTER, "book-crossing-gmcf")) == file_hashes(original)


def test_listed_books_with_over_3_ratings_then_users_with_over_20_of_those(tmp_path):
    # Book 21 has 3 ratings and book 22 is not listed, so user 4 has only 20 that count.
    ratings = [(user, book, 0) for user in range(4) for book in range(21)] + [(4, book, 7) for book in range(20)]
    ratings += [(user, 21, 7) for user in range(2, 5)] + [(user, 22, 7) for user in range(5)]
    files = KAGGLE | {
        "Books.csv": csv_text("ISBN,Title,Author,Year,Publisher", [(book, "T", "A", 2000, "P") for book in range(22)]),
        "Ratings.csv": csv_text("User-ID,ISBN,Rating", ratings),
    }
    made_up.write_folder(tmp_path / "raw/book-crossing", files)
    result = recmill.prepare("book-crossing-gmcf", data_dir=tmp_path)
    assert (table(result, "users").height, table(result, "items").height) == (4, 21)
    assert manifest(result)["dropped"]["filter"] == {
        "item_not_listed": 5,
        "item_below_min_item_rows": 3,
        "rating_not_above_threshold": 0,
        "user_below_min_positives": 20,
    }


@pytest.mark.parametrize(
    ("recipe", "where"), [("book-crossing-gmcf", r"freecodecamp\.org"), ("taobao-gmcf", r"tianchi\.aliyun\.com")]
)
def test_without_a_copy_the_error_says_where_to_get_one_and_where_to_put_it(tmp_path, recipe, where):
    with pytest.raises(RecmillError, match=rf"(?s){where}.*raw/{recipe.removesuffix('-gmcf')}\.zip.*--source"):
        recmill.prepare(recipe, data_dir=tmp_path)


def test_a_mirror_can_serve_it(tmp_path, host, original):
    host.files["/book-crossing.zip"] = made_up.write_zip(tmp_path / "a.zip", KAGGLE).read_bytes()
    settings = made_up.BARE | NO_FILTER | {"download.mirror": host.url}
    first, again = (recmill.prepare("book-crossing-gmcf", settings=settings, data_dir=tmp_path) for _ in range(2))
    assert file_hashes(first) == file_hashes(original)
    assert (made_up.built(again), len(host.requests)) == (set(), 1)
