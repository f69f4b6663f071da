import tomllib

import polars as pl
import pytest

import recmill
from tests.made_up import file_hashes, manifest, table, write_folder

ODD = 'size"\n[seed]\\ # é'
FILES = {
    "interactions.csv": "userId;Item;Rating;Date\na;x;4,5;2024-01-02\nb;y;2;2024-01-03\n",
    "users.tsv": "id\tage\tlevel\na\t30\t1.5\n",
    "items.parquet": pl.DataFrame({"id": ["x"], "title": ["X"], "genres": [["p", "q"]], ODD: [2.5], "level": ["top"]}),
    "tags.csv": "user,item,tag\na,x,red\n",
}


def test_the_recipe_says_what_was_found_and_gives_the_same_dataset_as_none(cli, tmp_path):
    folder = write_folder(tmp_path / "my data", FILES)
    assert cli("init", folder)[:2] == (0, f"{folder / 'recipe.toml'}\n")
    columns = tomllib.loads((folder / "recipe.toml").read_text())["columns"]
    assert (columns["user_id"], columns["timestamp"], columns["tag"]) == ("userId", "Date", "tag")
    assert (columns["categories"], columns["lists"], columns["numbers"]) == (["age"], ["genres"], [ODD])
    plain = recmill.prepare("custom", source=folder)
    moved = folder.rename(tmp_path / "moved")
    stated = recmill.prepare(moved / "recipe.toml")
    # This file's metadata has the recipe's names of the columns, for reading a later table of items.
    assert table(stated, "item_columns").equals(table(plain, "item_columns"))
    assert {name for name, _ in file_hashes(stated).items() ^ file_hashes(plain).items()} == {"item_columns.parquet"}


def test_a_recipe_is_never_overwritten(cli, tmp_path):
    write_folder(tmp_path, FILES | {"recipe.toml": "mine"})
    status, _, err = cli("init", tmp_path)
    assert (status, "already there" in err, (tmp_path / "recipe.toml").read_text()) == (2, True, "mine")


def test_columns_with_unusual_names_are_left_to_fill_in_or_taken_from_set(cli, tmp_path):
    folder = write_folder(tmp_path / "shop", {"interactions.csv": "Export\n\nKäufer,item\na,x\n"}, "cp1252")
    status, _, err = cli("init", folder, "--set", "source.encoding=cp1252")
    assert (status, "Fill in columns.user_id" in err) == (0, True)
    assert '# user_id = ""  # Fill in: interactions has ["Käufer"]' in (folder / "recipe.toml").read_text()
    with pytest.raises(recmill.RecmillError, match="no column user_id"):
        recmill.prepare(folder / "recipe.toml")

    cli(
        "init",
        folder,
        "--out",
        tmp_path / "a.toml",
        "--set",
        "source.encoding=cp1252",
        "--set",
        "columns.user_id=Käufer",
    )
    assert pl.read_parquet(recmill.prepare(tmp_path / "a.toml").path / "users.parquet")["user_id"].to_list() == ["a"]


def test_a_folder_without_tables_gets_no_recipe(cli, tmp_path):
    status, _, err = cli("init", tmp_path)
    assert (status, "no table called interactions" in err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    ("lines", "settings"),
    [("a x y\n", {"source.layout": "sequences"}), ("a,x,5\na,y,4\n", {"columns.names": "user,item,rating"})],
)
def test_the_recipe_keeps_the_task_and_the_form_of_the_files(tmp_path, lines, settings):
    folder = write_folder(tmp_path / "lists", {"train.txt": lines, "test.txt": lines.replace("a", "b")})
    settings = settings | {"task": "next-item", "source.interactions": "train.txt", "source.test": "test.txt"}
    recipe = recmill.init(folder, settings=settings)
    assert "[negatives]" not in recipe.read_text()
    found = manifest(recmill.prepare(recipe, data_dir=tmp_path / "data"))
    assert (found["task"], found["splits"]) == ("next-item", {"train": 1, "valid": 1, "test": 2})


def test_a_log_is_shown_and_gets_a_recipe_for_ranking_that_runs(cli, tmp_path):
    kinds = ["page_view", "page_view", "AddToCart", "Purchase"]
    lines = [
        f"{row % 31},p{row % 17},{kinds[row % 4]},2024-01-{1 + row // 30:02},Thing {row % 17},9.5" for row in range(800)
    ]
    header = "client_ref,sku,action,happened_at,product_name,price"
    extra = [",p1,page_view,2024-01-02,Thing 1,9.5", "3,p3,refund,2024-01-02,Thing 3,9.5"]
    folder = write_folder(tmp_path / "shop", {"events.csv": "\n".join([header, *lines, *extra])})
    status, _, err = cli("init", folder)
    assert status == 0
    for line in ("task: ranking", "'happened_at': timestamp", "'price': not used", "1 missing_user_id", "Thing 4"):
        assert line in err
    recipe = tomllib.loads((folder / "recipe.toml").read_text())
    assert recipe["events"] == {
        "weights": {"page_view": 1, "addtocart": 3, "purchase": 5, "refund": -1},
        "targets": ["purchase"],
        "returns": "cancel",
        "repeats": False,
    }
    assert (recipe["text"]["columns"], recipe["train"]["refit"]) == (["product_name"], True)
    result = recmill.prepare(folder / "recipe.toml")
    assert (manifest(result)["split"]["kind"], manifest(result)["dropped"]["filter"]["return"]) == ("time", 1)
    assert "Thing 16" in pl.read_parquet(result.path / "items.parquet")["title"]


def test_the_first_row_of_a_file_without_a_header_stays_a_row(cli, tmp_path):
    folder = write_folder(tmp_path / "old", {"ratings.dat": "ann::hat::4::978300760\nbo::hat::2::978302109\n"})
    assert "has no header" in cli("init", folder)[2]
    columns = tomllib.loads((folder / "recipe.toml").read_text())["columns"]
    assert columns["names"] == ["user_id", "item_id", "rating", "timestamp"]
    assert manifest(recmill.prepare(folder / "recipe.toml"))["read"]["interactions"] == 2


def test_unknown_numbers_and_unreadable_rows_are_pointed_out(cli, tmp_path):
    text = "user,item,Bewertung,date\na,x,4,2024-01-01\nb,y,2,soon\n"
    status, _, err = cli("init", write_folder(tmp_path / "shop", {"interactions.csv": text}))
    assert status == 0
    assert "there are numbers in 'Bewertung'" in err
    assert "The recipe will not run yet" in err


def test_the_items_get_their_shared_id_and_title_and_what_would_stop_them_is_set_aside(cli, tmp_path):
    files = {
        "reviews.csv": "user,asin,parent_asin,price\na,v1,007,1.5\nb,v2,008,2.5\n",
        "products.csv": "parent_asin,prod_name,price\n7,Hat,$1.50\n008,Cap,$2.50\n",
    }
    _, _, err = cli("init", folder := write_folder(tmp_path / "shop", files))
    assert "leading zeros" in err
    assert "'$1.50' is not a number" in err
    items = table(recmill.prepare(folder / "recipe.toml"), "items")
    assert items.select("item_id", "title").rows() == [("7", "Hat"), ("007", None), ("008", "Cap")]


def test_the_id_of_an_order_is_not_taken_for_its_item(cli, tmp_path):
    files = {"orders.csv": "id,customer_id\n1,a\n", "products.csv": "id,name\n1,Hat\n"}
    cli("init", folder := write_folder(tmp_path / "shop", files))
    with pytest.raises(recmill.RecmillError, match=r"(?s)no column item_id.*join the two"):
        recmill.prepare(folder / "recipe.toml")


def test_a_folder_for_each_day_is_not_read_as_its_first_day(cli, tmp_path):
    for day in ("2024-03-01", "2024-03-02"):
        write_folder(tmp_path / "log" / day, {"events.csv": f"user,item\na,{day}\n"})
    status, _, err = cli("init", tmp_path / "log")
    assert (status, "source.interactions=*/events.csv" in err) == (2, True)


def test_a_list_task_only_warns_of_unknown_numbers(tmp_path, caplog):
    folder = write_folder(tmp_path / "shop", {"orders.csv": "user,item,price\na,x,9.5\n"})
    result = recmill.prepare("custom", source=folder, settings={"task": "ranking"}, data_dir=tmp_path / "data")
    assert (table(result, "interactions")["weight"].to_list(), "'price' could be one" in caplog.text) == ([1], True)
