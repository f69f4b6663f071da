"""The files and columns of a user's own tables are matched to their roles."""

import datetime
import gzip

import polars as pl
import pytest

import recmill
from recmill import RecmillError
from tests import made_up
from tests.made_up import csv_text, manifest, prepare_own, read_own, table, with_ids

RATINGS = "user_id,item_id,rating\na,x,4.5\na,y,1\nb,y,5\n"
PAIRS = [("a", "x"), ("a", "y"), ("b", "y")]


def interactions(tmp_path, files, settings=None):
    return read_own(tmp_path, files, settings)[0]["raw_interactions"]


def test_by_default_nobody_is_filtered_and_ratings_stay_ratings(tmp_path):
    result = prepare_own(tmp_path, {"interactions.csv": RATINGS + "c,z,-20\n"})
    assert with_ids(result)["rating"].to_list() == [4.5, 1, 5, -20]
    assert manifest(result)["task"] == "ratings"


def test_ratings_can_become_labels(tmp_path):
    rows = with_ids(prepare_own(tmp_path, {"interactions.csv": RATINGS}, {"labels.enabled": True}))
    assert rows.select("item_id", "label", "sampled").rows() == [
        ("x", 1, False),
        ("y", 0, True),
        ("x", 0, True),
        ("y", 1, False),
    ]


@pytest.mark.parametrize("text", ["user,item\na,x\nb,y\n", "user,item,label\na,x,1\nb,y,TRUE\n"])
def test_bare_positives_get_a_negative_each(tmp_path, text):
    rows = with_ids(prepare_own(tmp_path, {"interactions.csv": text}))
    assert rows.select("user_id", "item_id", "label").rows() == [
        ("a", "x", 1),
        ("a", "y", 0),
        ("b", "x", 0),
        ("b", "y", 1),
    ]


def test_ids_are_any_text(tmp_path):
    ids = ["007", "7", "7.0", "NA", "null", "1e5", "=A1", "ü ü", 'a "b", c', "^.*$", "#1"]
    files = {"interactions.csv": pl.DataFrame({"user": ids, "item": ids, "rating": 1}).write_csv()}
    result = prepare_own(tmp_path, files)
    assert set(table(result, "users")["user_id"]) == set(table(result, "items")["item_id"]) == set(ids)


@pytest.mark.parametrize("header", ["userId,movieId,Rating", "USER_ID,Item ID,RATING", "User-ID,ISBN,stars"])
def test_the_usual_names_work_as_they_are(tmp_path, header):
    rows = interactions(tmp_path, {"interactions.csv": f"{header}\na,x,4\n"})
    assert rows.to_dicts() == [{"user_id": "a", "item_id": "x", "rating": 4}]


def test_a_recipe_maps_other_names_and_takes_precedence(tmp_path):
    files = {"interactions.csv": "Käufer,user,item,score,Note\na,Ann,x,0.1,4\n", "users.csv": "user_id,city\na,Ulm\n"}
    tables, _ = read_own(tmp_path, files, {"columns.user_id": "käufer", "columns.rating": "Note"})
    assert tables["raw_interactions"].rows() == [("a", "x", 4)]
    assert tables["user_fields"].rows() == [("a", "city", "Ulm", 1)]


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"interactions.csv": "Kunde,item\na,x\n"}, {}, r"(?s)no column user_id: .*'Kunde', 'item'.*columns\.user_id"),
        ({"interactions.csv": "a,x,4\n"}, {}, "no column user_id"),
        ({"interactions.csv": ""}, {}, "it is empty"),
        ({"interactions.csv": "user,item\n"}, {}, "holds no rows"),
        ({"interactions.csv": "user,item,Sterne\na,x,1\n"}, {}, "'Sterne' could be one"),
        ({"interactions.csv": "user,item,rating,label\na,x,4,1\n"}, {}, "both ratings and labels"),
        ({"interactions.csv": "user,item,rating,Rating\na,x,4,1\n"}, {}, "more than one column called 'rating'"),
        ({"interactions.csv": "user,item,label\na,x,2\n"}, {}, "line 2: label '2' is not 0 or 1"),
        ({"interactions.csv": "user,item,rating\na,x,\n"}, {}, "line 2: rating '' is not a number"),
        ({"interactions.csv": "user,item,split\na,x,holdout\n"}, {}, "'holdout' is not train, valid or test"),
        ({"interactions.csv": "user,item\na,9.78031E+12\n"}, {}, "a spreadsheet has rounded it"),
        ({"interactions.csv": RATINGS}, {"columns.rating": "raiting"}, "names 'raiting', which no table has"),
        ({"interactions.csv": RATINGS}, {"columns.numbers": "price"}, "names 'price', which no table has"),
        ({"interactions.csv": RATINGS}, {"bert.enabled": True}, "has no tags"),
        (
            {"interactions.csv": RATINGS, "tags.csv": "author,item,tag\na,x,t\n"},
            {"filter.min_tagged": 1},
            r"tags\.csv has no column user_id",
        ),
        ({"orders.csv": RATINGS, "events.csv": RATINGS}, {}, "no table called interactions.*events.csv, orders.csv"),
        ({"interactions.csv": RATINGS, "interactions.tsv": RATINGS}, {}, "has both"),
        ({"interactions.csv": RATINGS, "users.pdf": "%PDF"}, {}, r"users\.pdf is not CSV, TSV, Parquet"),
        (
            {"interactions/1.csv": RATINGS, "interactions/2.csv": "user_id,item_id\nc,z\n"},
            {},
            "2.csv has no header with a column rating",
        ),
        ({"interactions.parquet": "PAR1"}, {}, "truncated, damaged or not Parquet"),
        ({"interactions.parquet": pl.DataFrame({"user": ["a", None], "item": 1})}, {}, "row 2: user '' is not an id"),
    ],
)
def test_what_cannot_be_understood_is_refused(tmp_path, files, settings, message):
    with pytest.raises(RecmillError, match=message):
        read_own(tmp_path, files, settings)


def test_an_ignored_column_is_no_rating(tmp_path):
    rows = interactions(
        tmp_path, {"interactions.csv": "user,item,rating,plays\na,x,4,9\n"}, {"columns.ignore": "rating, plays"}
    )
    assert rows.to_dicts() == [{"user_id": "a", "item_id": "x", "label": 1}]


def test_unused_columns_and_ids_without_a_row_give_a_warning(tmp_path, caplog):
    _, read_manifest = read_own(
        tmp_path, {"interactions.csv": "user,item,device,session_id\n007,x,tv,1\n", "users.csv": "id,city\n7,Ulm\n"}
    )
    assert "not used: 'device', 'session_id'" in caplog.text
    assert "no row for 1 of the 1 users in the interactions, such as '007'" in read_manifest["read"]["warnings"][0]


def test_a_table_under_another_name_gives_a_warning(tmp_path, caplog):
    read_own(tmp_path, {"interactions.csv": RATINGS, "users (1).csv": "id\n", "README.md": ""})
    assert caplog.messages[-1].endswith("no table has such a name: 'users (1).csv'")


@pytest.mark.parametrize("date_format", ["%d/%m/%Y %H", "%d/%m/%Y %I:%M", "%Y %S", "%p", "%Y%z"])
def test_a_date_format_that_gives_no_time_gets_a_message(tmp_path, date_format):
    with pytest.raises(RecmillError, match=r"source\.date_format"):
        read_own(
            tmp_path, {"interactions.csv": "user,item,time\na,x,13/02/2024 1\n"}, {"source.date_format": date_format}
        )


def test_tags_need_no_users(tmp_path):
    files = {"interactions.csv": RATINGS, "tags.csv": "item,tag\nx,red\nx,round\n"}
    result = prepare_own(tmp_path, files, {"word2vec.enabled": True, "word2vec.vectors": "train"})
    assert table(result, "embeddings/word2vec/items")["n_tags"].to_list() == [2, 0]


@pytest.mark.parametrize(
    ("text", "settings", "kept", "dropped"),
    [
        ("rating,time\na,x,2,300\na,x,5,100\na,x,1,", {}, [(2, 300)], 2),
        ("rating\na,x,2\na,x,5\na,x,1", {}, [(5,)], 2),
        ("rating\na,x,2\na,x,5", {"source.repeats": "keep"}, [(2,), (5,)], 0),
        ("label\na,x,0\na,x,1\na,x,0", {}, [(0,), (0,), (1,)], 0),
        ("label,time\na,x,1,100\na,x,0,200", {"source.repeats": "latest"}, [(0, 200)], 1),
    ],
)
def test_repeated_pairs_follow_the_rule_and_are_counted(tmp_path, text, settings, kept, dropped):
    tables, read_manifest = read_own(tmp_path, {"interactions.csv": f"user,item,{text}"}, settings)
    assert tables["raw_interactions"].drop("user_id", "item_id").rows() == kept
    assert read_manifest["dropped"]["interactions_repeated_pair"] == dropped


FRAME = pl.DataFrame(PAIRS, ["user_id", "item_id"], orient="row").with_columns(rating=pl.Series([4.5, 1, 5]))
FORMS = {
    "tsv": {"Interactions.TSV": RATINGS.replace(",", "\t")},
    "gzip": {"interactions.csv.gz": gzip.compress(RATINGS.encode())},
    "parquet": {"interactions.parquet": FRAME.cast({"user_id": pl.Categorical, "rating": pl.Decimal(3, 1)})},
    "parts": {
        "interactions/a.csv": FRAME[:1].write_csv(),
        "interactions/b.parquet": FRAME[1:],
        "interactions/_SUCCESS": "",
    },
    "spark": {"interactions.parquet/part-0.parquet": FRAME, "interactions.parquet/part-1.parquet": FRAME.clear()},
    "partitions": {
        f"interactions/item_id={key}/0.parquet": rows.drop("item_id") for (key,), rows in FRAME.group_by("item_id")
    },
    "nested": {"export/ratings/interactions.csv": RATINGS, "export/ratings/interactions.xlsx": "PK"},
    "ratings": {"ratings.csv": RATINGS},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows_from_a_folder_and_from_a_mac_zip(tmp_path, form):
    assert interactions(tmp_path, FORMS[form]).rows() == FRAME.rows()
    files = {name: (tmp_path / "source" / name).read_bytes() for name in FORMS[form]}
    hidden = {f"__MACOSX/{name}": "\0" for name in files} | {".DS_Store": "\0", "interactions/._a.csv": "\0"}
    zipped = made_up.write_zip(tmp_path / "a.zip", files | hidden, inside="my data/")
    assert interactions(tmp_path, {}, {"source.path": zipped}).rows() == FRAME.rows()


def test_one_file_will_do(tmp_path):
    rows = interactions(tmp_path, {"orders.csv": RATINGS}, {"source.path": tmp_path / "source/orders.csv"})
    assert rows.rows() == FRAME.rows()


def test_parquets_own_types_need_no_setting_and_ignore_those_for_text(tmp_path):
    moment = datetime.datetime(2024, 2, 1, 1, 0, 0, 500, datetime.timezone(datetime.timedelta(hours=1)))
    rows = pl.DataFrame({"user": [12.0], "item": [7], "rating": [1.234], "time": [moment]})
    files = {"interactions.parquet": rows.with_columns(pl.col("time").dt.convert_time_zone("Asia/Tokyo"))}
    read = interactions(tmp_path, files, {"source.decimal": ",", "source.date_format": "%d/%m/%Y"})
    assert read.rows() == [("12", "7", pytest.approx(1.234), 1_706_745_600, 500_000)]


def test_a_new_part_is_noticed_and_another_file_is_not(tmp_path):
    prepare_own(tmp_path, {"interactions/1/a.csv": RATINGS})
    assert not made_up.built(prepare_own(tmp_path, {"notes.txt": "hello"}))
    grown = prepare_own(tmp_path, {"interactions/2/a.csv": csv_text("user_id,item_id,rating", [("c", "x", 1)])})
    assert table(grown, "interactions").height == 4


def test_custom_needs_a_source_and_other_recipes_take_no_columns(tmp_path):
    with pytest.raises(RecmillError, match="Give their folder with --source"):
        recmill.prepare("custom", data_dir=tmp_path)
    with pytest.raises(RecmillError, match="columns of ml-1m are fixed"):
        recmill.prepare("ml-1m-gmcf", settings={"columns.rating": "stars"}, data_dir=tmp_path)
