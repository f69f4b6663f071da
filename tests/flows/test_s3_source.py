"""Parquet from a real S3 server."""

import io
from pathlib import Path

import polars as pl
import pytest

import recmill
from pipeline.errors import RecmillError
from tests.made_up import built, flip_a_byte, read_source, write_folder

pytestmark = pytest.mark.servers


def put(files, key, **columns):
    content = io.BytesIO()
    pl.DataFrame(columns).write_parquet(content, compression="uncompressed")
    with files.open_output_stream(f"bucket/{key}") as stream:
        stream.write(content.getvalue())


def put_day(files, day, rating=3):
    users = list(range(20))
    put(
        files,
        f"shop/events/date=2024-01-0{day}/part-0.parquet",
        user_id=users,
        item_id=[day] * 20,
        rating=[rating] * 20,
    )


@pytest.fixture
def bucket(s3):
    for day in (1, 2, 3):
        put_day(s3, day)
    put(s3, "shop/products.parquet", item_id=[1], title=["Hat"])
    put(s3, "shop/events/_SUCCESS", nothing=[])
    return s3


# The server is slow to start, so each test checks several things.
def test_only_new_and_changed_objects_are_fetched(bucket, tmp_path, caplog, monkeypatch):
    def prepare(**settings):
        caplog.clear()
        return recmill.prepare("custom", source="s3://bucket/shop/", settings=settings, data_dir=tmp_path / "data")

    def ratings(prepared):
        rows = recmill.open_dataset(prepared).polars("interactions")
        return sorted(rows.select(pl.from_epoch("timestamp").dt.day(), "rating").unique().rows())

    def copies():
        return {file: file.stat().st_ino for file in tmp_path.glob("data/raw/snapshots/*/**/*.parquet")}

    caplog.set_level("INFO", "recmill")
    assert ratings(prepare()) == [(1, 3), (2, 3), (3, 3)]
    before = copies()
    put_day(bucket, 1)
    assert (built(prepare()), copies()) == (set(), before)

    # The new content has the same size.
    put_day(bucket, 2, rating=4)
    put_day(bucket, 4)
    bucket.delete_file("bucket/shop/events/date=2024-01-03/part-0.parquet")
    assert built(prepare(**{"download.offline": True})) == set()
    assert ratings(prepare()) == [(1, 3), (2, 4), (4, 3)]
    assert "fetching 2 of 4 objects" in caplog.text
    assert sorted(file.parent.name for file, _ in copies().items() & before.items()) == ["date=2024-01-01", "items"]

    flip_a_byte(min(copies()))
    assert built(prepare()) == set()
    assert "fetching 1 of 4 objects" in caplog.text

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(RecmillError, match=r"(?s)^s3://bucket/shop/: .*AWS_\* variables") as error:
        prepare()
    assert "hunter2" not in str(error.value)


def test_a_source_or_a_table_may_be_a_file_a_folder_or_a_glob(bucket, tmp_path):
    def read(source, **tables):
        found, _ = read_source(tmp_path, source, {f"source.{table}": text for table, text in tables.items()})
        return sorted(set(found["raw_interactions"]["item_id"])), found["raw_items"]["title"].to_list()

    shop = "s3://bucket/shop"
    assert read(shop) == (["1", "2", "3"], ["Hat"])
    assert read(f"{shop}/events") == (["1", "2", "3"], [])
    assert read(f"{shop}/events/date=2024-01-0[12]/*.parquet") == (["1", "2"], [])
    assert read(f"{shop}/events/date=2024-01-03/part-0.parquet", items=f"{shop}/products.parquet") == (["3"], ["Hat"])
    assert read(shop, interactions="**/date=????-01-02", items="") == (["2"], [])
    folder = write_folder(tmp_path / "local", {"items.csv": "item_id,title\n1,Cap\n"})
    assert read(folder, interactions=f"{shop}/events") == (["1", "2", "3"], ["Cap"])
    assert read(None, interactions=f"{shop}/events", items=Path(folder, "items.csv")) == (["1", "2", "3"], ["Cap"])
    recipe = recmill.init(shop, out=tmp_path / "shop.toml", data_dir=tmp_path / "data").read_text()
    assert f'path = "{shop}"' in recipe
    assert f'# items: ["{shop}/products.parquet"]' in recipe
    held_out, _ = read_source(tmp_path, shop, {"source.test": "events/date=2024-01-03"})
    assert held_out["raw_interactions"].group_by("split").len().sort("len").rows() == [("test", 20), ("train", 40)]

    put(bucket, "shop/events/date=2024-01-04/part-0.parquet", user_id=[1], item_id=[1], rating=["four"])
    put(bucket, "two/left.parquet", user_id=[1])
    put(bucket, "two/right.parquet", user_id=[1])
    for source, message in {
        shop: f"^{shop}/events/date=2024-01-04/part-0.parquet, row 1: rating 'four'",
        f"{shop}/absent": f"^{shop}/absent matches no object",
        "s3://absent/events": "^s3://absent/events",
        "s3://bucket/two": "has no table called interactions. It has left.parquet, right.parquet",
    }.items():
        with pytest.raises(RecmillError, match=message):
            read(source)
