"""The settings that say where each table is, such as source.items and source.test."""

import polars as pl
import pytest

import recmill
from recmill import RecmillError
from tests import made_up
from tests.made_up import built, manifest, read_own, table, with_ids, write_folder, write_zip

FILES = {
    "log/1.csv": "user,item\nal,hat\n",
    "log/2.csv": "user,item\nbo,hat\n",
    "log/_SUCCESS": "",
    "dev.tsv": "item\tuser\nbelt\tal\n",
    "held/out.csv": "user,item\nbo,coat\n",
    "products.dat": "item,colour\nhat,red\nnew,blue\n",
}
PATHS = {"interactions": "log", "valid": "dev.tsv", "test": "held/*.csv", "items": "products.dat"}
ROWS = [("al", "hat", "train"), ("al", "belt", "valid"), ("bo", "hat", "train"), ("bo", "coat", "test")]


def prepare(tmp_path, source, paths, **settings):
    settings = {"task": "ranking", **{f"source.{name}": path for name, path in paths.items()}, **settings}
    return recmill.prepare("custom", source=source, settings=settings, data_dir=tmp_path / "data")


def rows_of(result):
    return with_ids(result).select("user_id", "item_id", "split").rows()


@pytest.mark.parametrize("form", ["folder", "zip", "zip from its top", "address", "absolute", "beside", "upwards"])
def test_a_table_is_a_file_a_folder_or_a_glob(tmp_path, form, host):
    folder, archive = write_folder(tmp_path / "shop [1]", FILES), write_zip(tmp_path / "shop.zip", FILES)
    host.files["/shop.zip"] = archive.read_bytes()
    source, prefix = {
        "folder": (folder, ""),
        "zip": (archive, ""),
        "zip from its top": (archive, "release/"),
        "address": (f"{host.url}/shop.zip", ""),
        "absolute": (None, f"{folder}/"),
        "beside": (folder / "dev.tsv", ""),
        "upwards": (folder / "held", "../"),
    }[form]
    result = prepare(tmp_path, source, {name: prefix + path for name, path in PATHS.items()})
    assert rows_of(result) == ROWS
    assert table(result, "items")["item_id"].to_list() == ["hat", "new", "belt", "coat"]
    assert manifest(result)["read"]["rows_in"] == {"interactions": 4, "items": 2}
    assert str(tmp_path) not in (result.path / "manifest.json").read_text()


def test_tables_outside_the_source_count_by_their_content(tmp_path):
    def run(name):
        return prepare(tmp_path, None, {table: tmp_path / name / path for table, path in PATHS.items()})

    write_folder(tmp_path / "first", FILES)
    assert "read" in built(run("first"))
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    assert built(run("moved")) == set()
    write_folder(folder, {"held/later.csv": "user,item\nal,coat\n"})
    assert manifest(run("moved"))["splits"]["test"] == 2


def test_another_file_of_the_same_zip_is_read_anew(tmp_path):
    archive = write_zip(tmp_path / "shop.zip", FILES)
    prepare(tmp_path, archive, PATHS)
    swapped = prepare(tmp_path, archive, PATHS | {"valid": PATHS["test"], "test": PATHS["valid"]})
    assert ("al", "belt", "test") in rows_of(swapped)


def test_an_empty_path_turns_a_table_off_and_the_others_are_still_found(tmp_path, caplog):
    files = {"log.csv": "user,item\na,x\n", "items.csv": "item\nx\n", "users.csv": "user,age\na,3\n"}
    _, found = read_own(tmp_path, files, {"source.interactions": "log.csv", "source.items": ""})
    assert found["read"]["rows_in"] == {"interactions": 1, "users": 1}
    assert "not used" not in caplog.text


def test_a_glob_of_the_interactions_leaves_out_the_held_out_files(tmp_path):
    files = {"a.csv": "user,item\nu,x\n", "deep/er/b.csv": "user,item\nu,y\n", "c.csv": "user,item\nu,z\n"}
    settings = {"source.interactions": "**/*.csv", "source.test": tmp_path / "source/c.csv"}
    rows = read_own(tmp_path, files, settings)[0]["raw_interactions"]
    assert rows.select("item_id", "split").rows() == [("x", "train"), ("y", "train"), ("z", "test")]


def test_the_test_file_wins_over_its_split_column_and_the_interactions_keep_theirs(tmp_path):
    test = pl.DataFrame({"user": ["u"], "item": ["z"], "split": ["train"]})
    files = {"interactions.csv": "user,item,split\nu,x,train\nu,y,dev\n", "t.parquet": test}
    rows = read_own(tmp_path, files, {"source.test": "t.parquet"})[0]["raw_interactions"]
    assert rows["split"].to_list() == ["train", "valid", "test"]


def test_another_kind_of_split_takes_the_held_out_files_as_the_latest_rows(tmp_path, caplog):
    result = prepare(tmp_path, write_folder(tmp_path / "shop", FILES), PATHS, **{"split.kind": "leave-last-out"})
    assert [row for row in rows_of(result) if row[2] == "test"] == [("al", "belt", "test"), ("bo", "coat", "test")]
    assert "held-out files join the other rows" in caplog.text


def test_a_publishers_release_takes_the_settings_too(tmp_path):
    files = made_up.DAT | {"more.dat": "2::1::3::103\n"}
    settings = {"source.test": "more.dat", "source.users": "", "split.kind": "auto", "split.test": 0.2}
    result = made_up.prepare(tmp_path, files, settings, "ml-1m-gmcf", "latin-1")
    assert manifest(result)["splits"] == {"train": 3, "valid": 0, "test": 1}
    assert set(table(result, "user_attributes")["field"]) == {"id"}


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_columns_names_stands_in_for_a_header(tmp_path, separator):
    files = {"interactions.txt": "\n1 7 4.5\n2 7 3\n".replace(" ", separator), "items.csv": "item\n7\n"}
    rows = read_own(tmp_path, files, {"columns.names": "user,item,stars"})[0]["raw_interactions"]
    assert rows.rows() == [("1", "7", 4.5), ("2", "7", 3)]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ({"test": "tests.csv"}, "source.test is 'tests.csv', but .* has no such file"),
        ({"items": "/no/such/*.csv"}, "source.items: .* matches no file"),
        ({"interactions": ""}, "source.interactions cannot be '': every dataset needs interactions"),
        ({"interactions": "held/out.csv"}, "both the interactions and a file of held-out rows"),
        ({"test": "products.dat"}, "products.dat has no header with a column user"),
        ({"test": "empty.csv"}, "empty.csv holds no rows"),
        ({"test": "bad.csv"}, "bad.csv, line 3: it has 1 field"),
        ({"items": "records.json"}, "is one JSON object of nested values"),
    ],
)
def test_a_mistake_names_the_setting_or_the_file(tmp_path, paths, message):
    odd = {"empty.csv": "user,item\n", "bad.csv": "user,item\na,b\nc\n", "records.json": '{"id": {"0": 1}}'}
    with pytest.raises(RecmillError, match=message):
        prepare(tmp_path, write_folder(tmp_path / "shop", FILES | odd), PATHS | paths)


def test_a_relative_path_needs_a_source(tmp_path):
    with pytest.raises(RecmillError, match="relative to the source folder, but there is none"):
        prepare(tmp_path, None, {"interactions": "log.csv"})
