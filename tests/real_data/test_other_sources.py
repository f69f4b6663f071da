import zipfile

import polars as pl
import pytest
from imdb.parser.s3.importer import import_dir

import recmill
from tests import made_up
from tests.made_up import manifest, stage_table, table
from tests.pipeline.sources.test_book_crossing import KAGGLE, NO_FILTER, ORIGINAL
from tests.real_data.archives import judged, member

pytestmark = pytest.mark.real_data

BRIEF = {"train.epochs": 1, "train.catalogue_users": 10}


def test_gmcf_trains_on_the_book_crossing_slice(data, tmp_path):
    options = {"source": data / "book-crossing-slice.zip", "data_dir": tmp_path}
    described = manifest(recmill.prepare("book-crossing-gmcf", **options))
    assert described["read"]["rows_in"] == {"items": 22_858, "users": 278_858, "interactions": 235_100}
    assert (described["rows"]["users.parquet"], described["audit"]["figures"]["rows"]) == (504, 40_472)
    trained = recmill.train("book-crossing-gmcf", model="gmcf", settings=BRIEF, **options)
    assert trained.metrics["valid"]["auc"] > 0.55


def test_gmcf_trains_on_ml_100k(data, tmp_path):
    options = {"source": data / "ml-100k.zip", "imdb": data / "imdb", "data_dir": tmp_path}
    described = manifest(recmill.prepare("ml-100k", **options))
    assert described["read"]["rows_in"] == {"items": 1_682, "users": 943, "interactions": 100_000}
    trained = recmill.train("ml-100k", model="gmcf", settings=BRIEF, **options)
    assert trained.metrics["valid"]["auc"] > 0.75


def test_kaggles_books_are_those_of_the_original_layout(data, tmp_path):
    original, kaggle = (
        stage_table(recmill.prepare("book-crossing-gmcf", source=data / name, data_dir=tmp_path), "read", "raw_items")
        for name in ("book-crossing-slice.zip", "book-crossing-kaggle-slice.zip")
    )
    # Both files garble accents, each in its own way.
    both = kaggle.join(original, on="item_id").filter(~pl.col("title_right").str.contains(r"[^ -~]"))
    assert both.height > 1_800
    assert both["title"].str.contains('"').any()
    assert (both["title"] == both["title_right"]).all()
    assert both["year"].equals(both["year_right"])


def test_the_taobao_sample(data, tmp_path):
    settings = {"filter.min_positives": 0}
    result = recmill.prepare("taobao-gmcf", source=data / "taobao-sample.zip", settings=settings, data_dir=tmp_path)
    rows = table(result, "interactions")
    assert (rows.height, rows["label"].sum(), rows["sampled"].any()) == (100, 4, False)
    assert manifest(result)["read"]["rows_in"] == {"users": 23, "items": 99, "interactions": 100}


@pytest.mark.parametrize(("files", "name"), [(ORIGINAL, "BX-Books"), (KAGGLE, "Books")])
def test_the_shifted_books(data, tmp_path, files, name):
    files = files | {f"{name}.csv": member(data / "odd-files.zip", f"{name}.shifted3.csv")}
    result = made_up.prepare(tmp_path, files, NO_FILTER, "book-crossing-gmcf", "latin-1")
    books, fields = stage_table(result, "read", "raw_items"), stage_table(result, "read", "item_fields")
    assert books["year"].to_list() == [2000, 2000, 2003]
    assert books["title"].str.ends_with('"').all()
    assert fields.filter(field="publisher")["value"].to_list() == ["DK Publishing Inc"] * 2 + ["Gallimard"]
    assert fields.filter(field="author")["value"].str.slice(0, 5).to_list() == ["James", "Micha", "Jean-"]


def test_the_sample_of_title_akas(data, tmp_path):
    akas = pl.read_csv(member(data / "odd-files.zip", "title.akas.tsv"), separator="\t", quote_char=None)
    films = [(number, "movie", number, number, 2011) for number in akas["titleId"].unique()]
    folder = made_up.write_imdb(tmp_path / "imdb", films)
    with zipfile.ZipFile(data / "odd-files.zip") as archive:
        archive.extract("title.akas.tsv", folder)
    items = akas.filter(pl.col("title").is_unique()).with_row_index("item").with_columns(year=2011, user=1)
    files = {
        "interactions.parquet": items.select("user", "item"),
        "items.parquet": items.select("item", "title", "year"),
    }
    result = made_up.prepare_own(tmp_path, files, {"imdb.enabled": True, "imdb.path": folder})
    assert table(result, "items")["imdb_id"].equals(items["titleId"])


def test_a_release_read_as_ones_own_tables_has_the_same_interactions(data, tmp_path):
    # One's own tags are read only if something uses them.
    settings = made_up.BARE | {"filter.min_tagged": 1}
    options = {"source": data / "ml-latest-small.zip", "settings": settings, "data_dir": tmp_path}
    own, release = (recmill.prepare(name, **options) for name in ("custom", "ml-latest-small"))
    assert table(own, "interactions").equals(table(release, "interactions"))
    assert stage_table(own, "read", "raw_tags").equals(stage_table(release, "read", "raw_tags"))


def test_a_split_by_time_refuses_the_zeros_in_this_copy_of_ml_1m(data, tmp_path):
    settings = {"split.kind": "time", "imdb.enabled": False}
    with pytest.raises(recmill.RecmillError, match="rows have none, or 0"):
        recmill.prepare("ml-1m-gmcf", source=data / "ml-1m.zip", settings=settings, data_dir=tmp_path)


def test_a_cinemagoer_database_finds_more_titles_as_precisely(data, tmp_path):
    import_dir(str(data / "imdb"), f"sqlite:///{tmp_path}/imdb.db")
    result = recmill.prepare("ml-1m-gmcf", source=data / "ml-1m.zip", imdb=tmp_path / "imdb.db", data_dir=tmp_path)
    findable, matched = judged(data, result, "imdb-search")
    assert manifest(result)["imdb"]["by_match"]["search"] > 0
    assert findable.mean() >= 0.97
    assert matched.mean() >= 0.99


def test_online_retail_goes_from_init_to_lists_with_every_row_counted(data, tmp_path):
    recipe = recmill.init(data / "online-retail.parquet", out=tmp_path / "shop.toml")
    trained = recmill.train(recipe, model="item-knn", data_dir=tmp_path)
    found = recmill.open_dataset(trained.dataset).manifest
    assert found["dropped"]["read"]["interactions_missing_user_id"] == 135_080
    assert found["dropped"]["filter"]["return"] == 8_905
    assert sum(found["splits"].values()) + sum(found["dropped"]["filter"].values()) == 541_909 - 135_080
    assert recmill.load_model(trained).recommend(12347)["title"].null_count() == 0


def test_online_retail_has_its_protocol(data, tmp_path):
    options = {"source": data / "online-retail.parquet", "data_dir": tmp_path, "settings": {"train.window_days": 30}}
    known = recmill.train("online-retail", model="popularity", **options).breakdown["warm_users"]
    assert (known["users"], known["ndcg@10"]) == (1220, pytest.approx(0.081, abs=0.001))
