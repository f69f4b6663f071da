"""Tables in memory as the source."""

import datetime as dt
import os
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import recmill
from flows.runtime.table_argument import as_file
from pipeline.errors import RecmillError
from pipeline.sources.snapshots.folder import list_snapshots
from tests.made_up import built, read_source, shop_csv, write_folder
from tests.test_docs import example

RATINGS = pl.read_csv(shop_csv().encode()).with_columns(pl.format("u{}", "user_id").alias("user_id"))
NOON = 1_704_110_400


def test_the_same_rows_are_cached_from_any_library_and_no_copy_stays(tmp_path):
    def prepare(source):
        return recmill.prepare("custom", source=source, data_dir=tmp_path)

    first = prepare(RATINGS)
    in_pieces = pa.concat_tables([RATINGS[:7].to_arrow(), RATINGS[7:].to_arrow()])
    categorical = RATINGS.to_pandas().astype({"user_id": "category"}).set_index("user_id")
    for same in (RATINGS.lazy(), RATINGS.to_pandas(), categorical, in_pieces, {"interactions": RATINGS.to_dicts()}):
        again = prepare(same)
        assert (again.path, built(again)) == (first.path, set())
    changed = prepare(RATINGS.with_columns(RATINGS["rating"].clone().scatter(0, 2)))
    assert recmill.open_dataset(changed).polars("interactions")["rating"].sum() == RATINGS["rating"].sum() + 1
    assert [file for file in (tmp_path / "raw").rglob("*") if file.is_file()] == []


def test_the_simplest_call_trains(tmp_path):
    source = RATINGS.drop("rating").filter(pl.int_range(pl.len()) % 3 > 0).to_pandas()
    trained = recmill.train(
        "custom", model="popularity", source=source, settings={"task": "ranking"}, data_dir=tmp_path
    )
    assert recmill.load_model(trained).recommend("u0")["item_id"].sort().to_list() == ["0", "3", "6", "9"]


def test_tables_in_memory_and_files_can_be_mixed(tmp_path):
    items = pd.DataFrame({"title": ["Hat"], "colour": ["red"]}, index=pd.Index([0], name="item_id"))
    folder = write_folder(
        tmp_path / "shop", {"interactions.csv": shop_csv(), "held-out.csv": "user_id,item_id,rating\nx,0,5"}
    )
    tables, _ = read_source(tmp_path, {"interactions": RATINGS, "items": items, "test": folder / "held-out.csv"})
    assert tables["raw_interactions"].filter(split="test")["user_id"].to_list() == ["x"]
    assert tables["raw_items"]["title"].to_list() == ["Hat"]
    tables, _ = read_source(tmp_path, folder, {"source.items": items})
    assert (tables["raw_interactions"].height, tables["raw_items"]["title"].to_list()) == (300, ["Hat"])


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        ([7, "7", 7.0, "x"], ["7", "7", "7", "x"]),
        ([1.0, np.nan, 9_007_199_254_740_992.0], ["1", "9007199254740992"]),
        (pd.array([2**62 + 1, None], dtype="Int64"), ["4611686018427387905"]),
        ([2**70, 1], ["1", "1180591620717411303424"]),
        (pd.Categorical([1, "a", None]), ["1", "a"]),
        ([uuid.UUID(int=1), None], ["00000000-0000-0000-0000-000000000001"]),
        ([Decimal(12), pd.NA], ["12"]),
    ],
)
def test_ids_of_any_type_keep_their_spelling_and_missing_ones_are_counted(tmp_path, cells, ids):
    frame = pd.DataFrame({"user_id": cells, "item_id": range(len(cells))})
    tables, manifest = read_source(tmp_path, frame, {"source.missing": [""]})
    assert sorted(tables["raw_interactions"]["user_id"]) == ids
    assert sum(manifest["dropped"].values()) == len(cells) - len(ids)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (pd.to_datetime(["2024-01-01 13:00"]).tz_localize("Europe/Berlin"), [NOON]),
        (pd.to_datetime(["2024-01-01 17:30+05:30"]), [NOON]),
        ([pd.Timestamp("2024-01-01 21:00+09:00"), pd.Timestamp("2024-01-01 07:00-05:00")], [NOON, NOON]),
        ([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12)], [NOON - 43_200, NOON]),
        (pd.PeriodIndex(["2024-01", None], freq="M"), [NOON - 43_200, None]),
    ],
)
def test_times_keep_their_instant(tmp_path, cells, seconds):
    frame = pd.DataFrame({"user_id": 1, "item_id": range(len(cells)), "timestamp": cells})
    assert read_source(tmp_path, frame)[0]["raw_interactions"]["timestamp"].to_list() == seconds


def test_unused_columns_that_arrow_cannot_convert_stop_nothing(tmp_path, caplog):
    odd = {
        "session": [object(), object()],
        "payload": [{}, {}],
        "mixed": [{"a": 1}, [1, "b"]],
        "signal": [1j, 2j],
        "band": pd.cut([1, 9], 2),
        "wait": pd.to_timedelta([1, 2], unit="s"),
        7: pd.Series(["\udce9", "b"], dtype=object),
    }
    frame = pd.DataFrame({"user_id": [1, 2], "item_id": [3, 4], "rating": [5, 1], **odd})
    assert read_source(tmp_path, frame)[0]["raw_interactions"].rows() == [("1", "3", 5), ("2", "4", 1)]
    assert "'session' of the DataFrame of interactions is left out" in caplog.text
    assert "the DataFrame of interactions has columns that are not used" in caplog.text
    assert "snapshots" not in caplog.text


def test_objects_in_polars_are_not_taken_for_their_addresses():
    ids = pl.Series("item_id", [uuid.UUID(int=2)], dtype=pl.Object)
    with as_file(pl.DataFrame([ids, pl.Series("wide", [2**100], dtype=pl.Int128)])) as path:
        assert pl.read_parquet(path).rows() == [(str(uuid.UUID(int=2)), str(2**100))]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RATINGS.with_columns(rating=pl.lit("four")), "^the DataFrame of interactions, row 1: rating 'four' is not"),
        (RATINGS.rename({"user_id": "who"}), "^the DataFrame of interactions has no column user_id"),
        (RATINGS.clear(), "^the DataFrame of interactions holds no rows"),
        (RATINGS.lazy().select("absent"), "interactions are not a table .*absent"),
        (RATINGS.to_dict(), "the key 'user_id', which is not the name of a table"),
        ({"items": RATINGS}, "source has no interactions"),
        (np.zeros((2, 2)), "cannot be of the type ndarray"),
    ],
)
def test_a_mistake_is_told_of_the_dataframe(tmp_path, source, message):
    with pytest.raises(RecmillError, match=message):
        recmill.prepare("custom", source=source, data_dir=tmp_path)
    assert list_snapshots(tmp_path / "raw") == []


def test_init_writes_a_recipe_for_tables_that_are_given_again(tmp_path):
    source = {"interactions": RATINGS.rename({"user_id": "customer"}), "items": [{"item_id": 0, "title": "Hat"}]}
    recipe = recmill.init(source, out=tmp_path / "shop.toml", data_dir=tmp_path)
    assert '# items: ["the DataFrame of items"]' in recipe.read_text()
    assert ".parquet" not in recipe.read_text().partition("[columns]")[0]
    assert recmill.open_dataset(recmill.prepare(recipe, source=source, data_dir=tmp_path)).n_users == 30


def test_repair_says_why_it_cannot_rebuild(tmp_path, caplog):
    prepared = recmill.prepare("custom", source=RATINGS, data_dir=tmp_path)
    (prepared.path / "users.parquet").unlink()
    recmill.Store(tmp_path).verify(repair=True)
    assert "was a DataFrame, which is not kept" in caplog.text
    assert built(recmill.prepare("custom", source=RATINGS, data_dir=tmp_path)) == {"dataset"}


def test_prefect_records_neither_rows_nor_passwords():
    arguments = {
        "source": {"interactions": RATINGS[:2], "items": [{"item_id": "hat"}]},
        "settings": {"source.path": "postgresql://ann:hunter2@db/shop", "source.users": RATINGS.to_pandas(), "seed": 1},
    }
    assert recmill.train_flow.with_options(retries=1).serialize_parameters(arguments) == {
        "source": {"interactions": "<DataFrame>", "items": "<list>"},
        "settings": {"source.path": "**********", "source.users": "<DataFrame>", "seed": 1},
    }


@pytest.mark.servers
def test_a_flow_reads_a_dataframe_whose_rows_prefect_never_sees(tmp_path):
    program = """
import polars as pl, recmill
rows = pl.DataFrame({"user_id": ["private-ann", "private-bo"] * 9, "item_id": range(18)})
for source in (rows, rows.to_pandas()):
    trained = recmill.train("custom", model="popularity", source=source, settings={"task": "ranking"}, prefect=True)
    print({stage.status for stage in trained.stages})
"""
    environment = os.environ | {"RECMILL_DATA_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == ["{'built'}", "{'cached'}"], done.stderr
    recorded = b"".join(file.read_bytes() for file in (tmp_path / "prefect").glob("prefect.db*"))
    assert (b"train-custom-popularity" in recorded, b"private-" in recorded) == (True, False)


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example("databases.md", "python"), names)
    assert "Silk scarf" in recmill.open_dataset(names["prepared"]).polars("items")["title"]
    Path("shop.toml").write_text(example("databases.md", "toml"))
    assert recmill.dry_run("shop.toml").due == ["postgresql://recmill@localhost/shop?sslmode=require"]
