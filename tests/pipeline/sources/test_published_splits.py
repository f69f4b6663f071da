"""The recipes for the papers' own files, on made-up files of the same form."""

import pytest

import recmill
from pipeline.sources.catalog import RELEASES
from tests.made_up import attributes, built, csv_text, manifest, with_ids, write_folder, write_zip

TRAINING = list(range(20, 10, -1))
LISTS = {"train.txt": f"0 {' '.join(map(str, TRAINING))}\n", "test.txt": "0 5 4\n1 \n"}
RATED = {"train": "".join(f"1\t{item}\t1\t{900 + item}\n" for item in TRAINING), "test": "1\t5\t1\t9\n1\t4\t1\t8\n"}
BEAUTY = {"Beauty.txt": "1 3 1 2 5 4\n", "Beauty_item2attributes.json": '{"1": [17, 2], "2": [], "3": [17]}'}
ML_100K = {
    "u1.base": RATED["train"],
    "u1.test": RATED["test"],
    "u.user": "1|24|M|technician|85711\n",
    "u.item": "4|Fourth (1995)|01-Jan-1995|||0|1" + "|0" * 17 + "\n",
}
GIVEN_TEST, LAST_TWO = {"train": 9, "valid": 1, "test": 2}, {"train": 3, "valid": 1, "test": 1}
RECIPES = {
    "gowalla": (LISTS, "ranking", GIVEN_TEST),
    "amazon-book": (LISTS, "ranking", GIVEN_TEST),
    "ml-1m-top-n": ({f"{name}.tsv": text for name, text in RATED.items()}, "ranking", GIVEN_TEST),
    "beauty": (BEAUTY, "next-item", LAST_TWO),
    "ml-1m-sequences": ({"ml-1m.txt": "1 3\n1 1\n1 2\n1 5\n1 4\n"}, "next-item", LAST_TWO),
    "ml-100k-u1": (ML_100K, "ratings", GIVEN_TEST),
}


def download(tmp_path, host, recipe, settings=None):
    host.files |= {f"/{recipe}/{name}": text.encode() for name, text in RECIPES[recipe][0].items()}
    return recmill.prepare(recipe, settings={"download.mirror": host.url, **(settings or {})}, data_dir=tmp_path)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_publishers_files_give_the_published_split(tmp_path, host, recipe):
    files, task, splits = RECIPES[recipe]
    if RELEASES[recipe].remote_tables:
        result = download(tmp_path, host, recipe)
        assert built(download(tmp_path, host, recipe)) == set()
        assert len(host.requests) == len(files)
    else:
        result = recmill.prepare(recipe, source=write_zip(tmp_path / "a.zip", files), data_dir=tmp_path)
        assert ("genre", "Action") in attributes(result, "item", 0)
        assert ("occupation", "technician") in attributes(result, "user", 0)
    assert (manifest(result)["task"], manifest(result)["splits"]) == (task, splits)
    assert set(with_ids(result).filter(split="test")["item_id"]) == set("45"[: splits["test"]])


@pytest.mark.parametrize("recipe", ["gowalla", "beauty", "ml-100k-u1"])
def test_tables_with_a_split_column_stand_in_for_the_publishers_files(tmp_path, recipe):
    rows = [(1, item, 5, "train") for item in TRAINING] + [(1, 4, 5, "test")]
    archive = write_zip(tmp_path / "a.zip", {"interactions.csv": csv_text("user,item,rating,split", rows)})
    result = recmill.prepare(recipe, source=archive, data_dir=tmp_path)
    assert manifest(result)["splits"] == {"train": 9, "valid": 1, "test": 1}


def test_beauty_has_categories_unless_its_items_are_turned_off(tmp_path, host):
    result = download(tmp_path, host, "beauty", {"source.items": ""})
    assert (attributes(result, "item", 0), host.requests) == ([("id", "1")], [("/beauty/Beauty.txt", None)])
    result = recmill.prepare("beauty", source=write_folder(tmp_path / "copy", BEAUTY), data_dir=tmp_path)
    assert attributes(result, "item", 0) == [("categories", "17"), ("categories", "2"), ("id", "1")]


def test_offline_the_error_gives_the_publishers_address(tmp_path):
    address = "https://raw.githubusercontent.com/gusye1234/LightGCN-PyTorch/master/data/gowalla/train.txt"
    with pytest.raises(recmill.RecmillError, match=address):
        recmill.prepare("gowalla", settings={"download.offline": True}, data_dir=tmp_path)
