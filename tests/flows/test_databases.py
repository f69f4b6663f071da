"""Tables and queries of SQLite, and of a real PostgreSQL server."""

import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import recmill
from pipeline.errors import RecmillError
from pipeline.sources.databases.connection import connect
from pipeline.sources.databases.queries import run_query
from pipeline.sources.snapshots.folder import list_snapshots, temporary_snapshot
from tests import postgresql as server
from tests.command import recmill_command
from tests.made_up import built, flip_a_byte, read_source

RATINGS = ", ".join(f"({user}, {item}, {1 + (user + 2 * item) % 5})" for user in range(30) for item in range(10))
SHOP = (
    "CREATE TABLE ratings (user_id integer, item_id integer, rating integer)",
    f"INSERT INTO ratings VALUES {RATINGS}",
    "CREATE TABLE products (item_id integer, title text)",
    "INSERT INTO products VALUES (0, 'Hat')",
)


def execute(database, *statements):
    if not isinstance(database, Path):
        return server.execute(database, *statements)
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        return [connection.execute(statement).fetchall() for statement in statements][-1]


def rows_of(database, query):
    with connect(database, read_only=True) as connection:
        return run_query(connection, database, query).to_pydict()


@pytest.fixture
def sqlite(tmp_path):
    execute(tmp_path / "shop.db", *SHOP)
    return tmp_path / "shop.db"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def database(request):
    database = request.getfixturevalue(request.param)
    if request.param == "postgresql":
        execute(database, *SHOP)
    return database


def test_each_run_sees_the_current_rows_and_unchanged_ones_are_cached(database, tmp_path):
    def prepare():
        return recmill.prepare("custom", source=database, data_dir=tmp_path / "data")

    first = prepare()
    assert recmill.open_dataset(first).polars("items")["title"].drop_nulls().to_list() == ["Hat"]
    # The row moves to the end of the table, as any that PostgreSQL updates does.
    execute(database, "DELETE FROM ratings WHERE user_id + item_id = 0", "INSERT INTO ratings VALUES (0, 0, 1)")
    assert built(prepare()) == set()
    execute(database, "DELETE FROM ratings WHERE user_id = 29", "DROP TABLE products")
    dataset = recmill.open_dataset(prepare())
    assert (dataset.n_users, dataset.polars("items")["title"].count()) == (29, 0)
    [snapshot] = list_snapshots(tmp_path / "data/raw")
    assert [file.name for file in snapshot.path.glob("*.parquet")] == ["interactions.parquet"]


def test_a_table_can_be_a_query_as_people_type_it_or_a_name(database, tmp_path):
    execute(database, 'CREATE VIEW "Our Stock" AS SELECT * FROM products')
    query = """/* Good ones */ WITH good AS (SELECT * FROM ratings WHERE rating > 4 AND 'a//b;' LIKE '%//b_')
        SELECT user_id, item_id FROM good WHERE user_id = 0 ORDER BY item_id DESC; -- newest first
    """
    settings = {"source.interactions": query, "source.items": "our stock", "task": "next-item"}
    tables, _ = read_source(tmp_path, database, settings)
    assert tables["raw_interactions"].sort("position")["item_id"].to_list() == ["7", "2"]
    assert tables["raw_items"]["title"].to_list() == ["Hat"]


def test_init_writes_a_recipe_that_reads_the_database(database, tmp_path, monkeypatch, cli, ok):
    monkeypatch.chdir(tmp_path)
    query = "SELECT * FROM ratings AS r JOIN (SELECT DISTINCT item_id FROM ratings) AS i ON r.item_id = i.item_id"
    status, out, err = cli("init", database, "--set", f"source.interactions={query}", "--set", "source.items=products")
    assert status == 0, err
    assert f"items: the table products of {database}" in err
    assert [word for word in ("snapshots", "item_id:1") if word in err + Path("recipe.toml").read_text()] == []
    assert recmill.open_dataset(ok("prepare", out.strip())).n_users == 30


def test_text_that_is_not_utf8_is_refused(sqlite, tmp_path):
    with pytest.raises(RecmillError, match=r"'title' of the query source\.items .*UTF-8"):
        read_source(tmp_path, sqlite, {"source.items": "SELECT 0 AS item_id, CAST(x'e9' AS TEXT) AS title"})


def test_runs_at_the_same_time_wait_for_each_other(sqlite, tmp_path):
    # Python and ADBC each have a copy of SQLite, and within one process neither sees the other's locks.
    writer = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=30).executescript(sys.argv[2])"

    def change_and_read(user):
        statement = f"INSERT INTO ratings VALUES ({user}, 0, 1)"
        subprocess.run([sys.executable, "-c", writer, sqlite, statement], check=True)
        return str(user) in read_source(tmp_path, sqlite)[0]["raw_interactions"]["user_id"]

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(change_and_read, range(100, 109)))


def test_a_change_of_order_counts_if_the_query_asks_for_one(sqlite, tmp_path):
    settings = {"source.interactions": "SELECT user_id, item_id FROM ratings ORDER BY rating, 1, 2", "task": "ranking"}
    before, _ = read_source(tmp_path, sqlite, settings)
    execute(sqlite, "UPDATE ratings SET rating = 9 WHERE user_id + item_id = 0")
    after, _ = read_source(tmp_path, sqlite, settings)
    assert [tables["raw_interactions"]["position"][0] for tables in (before, after)] == [0, 299]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("DELETE FROM ratings", "has no such table. It has products, ratings"),
        ("SELECT * FROM ratings; DELETE FROM ratings", "^the query source.interactions: .*syntax error"),
        ("WITH gone AS (DELETE FROM ratings RETURNING *) SELECT * FROM gone", "^the query source.interactions: "),
        ("SELECT buyer FROM ratings", "^the query source.interactions: .*buyer"),
        ("SELECT * FROM ratings WHERE rating > 5", "^the query source.interactions holds no rows"),
        ("SELECT user_id, item_id, 'four' AS rating FROM ratings", "^the query source.interactions, row 1: rating"),
        ("products", "^the table products of .* has no column user_id"),
    ],
)
def test_a_wrong_query_is_explained_and_changes_nothing(database, tmp_path, text, message):
    with pytest.raises(RecmillError, match=message):
        read_source(tmp_path, database, {"source.interactions": text})
    assert execute(database, "SELECT count(*) FROM ratings") == [(300,)]


def test_sqlite_values_of_mixed_types_stay_exact(tmp_path):
    database = tmp_path / "loose"
    nulls = ["INSERT INTO t(late) VALUES " + ", ".join(["(NULL)"] * 2000)]
    values = "(1, 9007199254740993, 1, 7), (2, 2, 1704110400.123456, '007'), (3, 3, NULL, 7.0)"
    execute(database, "CREATE TABLE t (late, big, time, id)", *nulls, f"INSERT INTO t VALUES {values}")
    assert {name: cells[2000:] for name, cells in rows_of(database, "SELECT * FROM t").items()} == {
        "late": [1, 2, 3],
        "big": [9007199254740993, 2, 3],
        "time": [1.0, 1704110400.123456, None],
        "id": ["7", "007", "7"],
    }


@pytest.mark.servers
def test_postgresql_types_keep_their_meaning(postgresql, tmp_path):
    user, item = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "123456789012345678901234567890"
    execute(
        postgresql,
        "CREATE TYPE size AS ENUM ('small', 'large')",
        "CREATE SCHEMA shop",
        "CREATE TABLE users (user_id uuid, password_hash text)",
        "CREATE TABLE shop.reviews (user_id uuid, item_id numeric(32, 2), rating numeric(4, 3), time timestamptz)",
        f"INSERT INTO shop.reviews VALUES ('{user}', {item}, 1.125, '2024-01-01 13:00:00.25+01')",
        f"INSERT INTO shop.reviews VALUES ('{user}', 2, 4, 'infinity')",
        f"""CREATE MATERIALIZED VIEW stock AS SELECT {item} AS item_id, 19.99::money AS price, 'ab'::char(5) AS code,
            ARRAY['small', 'large']::size[] AS sizes, ARRAY[3, NULL, 4] AS shelves, ARRAY['{user}'::uuid] AS makers""",
    )
    settings = {"source.interactions": "shop.reviews", "source.items": "stock", "source.decimal": ","}
    tables, _ = read_source(tmp_path, postgresql, settings)
    assert set(tables["raw_interactions"].select("user_id", "item_id", "rating", "timestamp", "nanosecond").rows()) == {
        (user, item, 1.125, 1_704_110_400, 250_000_000),
        (user, "2", 4, None, None),
    }
    fields = tables["item_fields"]
    assert fields.filter(field="price")["weight"].to_list() == pytest.approx([19.99])
    assert fields.filter(fields["field"] != "price").select("field", "value").rows() == [
        *[("code", "ab"), ("makers", user), ("shelves", "3"), ("shelves", "4"), ("sizes", "large"), ("sizes", "small")]
    ]
    assert "users" not in [file.stem for file in tmp_path.glob("data/raw/snapshots/*/*")]
    assert rows_of(postgresql, "SELECT 1 AS id, 'NaN'::numeric AS id, interval '1 day' AS gap, '{}'::jsonb AS j") == {
        "id": [1],
        "id:1": [None],
        "gap": ["1 day"],
        "j": ["{}"],
    }


@pytest.mark.servers
def test_neither_a_function_nor_a_second_statement_can_write(postgresql):
    execute(postgresql, "CREATE SEQUENCE counter")
    with pytest.raises(RecmillError, match="read-only transaction"):
        rows_of(postgresql, "SELECT nextval('counter')")
    with pytest.raises(RecmillError, match="multiple commands"):
        rows_of(postgresql, "SELECT 1) AS q; COMMIT; DROP SEQUENCE counter; SELECT * FROM (SELECT 1")


@pytest.mark.servers
def test_only_offline_uses_old_rows_and_a_dry_run_asks_nothing(postgresql, ok, cli, monkeypatch):
    execute(postgresql, *SHOP)
    arguments = ("prepare", "custom", "--source", postgresql)
    assert "Run without --offline" in cli(*arguments, "--offline", "--no-prefect")[2]
    folder = ok(*arguments)
    monkeypatch.setenv("PGPASSWORD", "wrong")
    status, _, err = cli(*arguments, "--no-prefect")
    assert (status, "password authentication failed" in err) == (2, True)
    assert ok(*arguments, "--offline") == folder
    dry_run = ok(*arguments, "--dry-run", "--json")
    assert (dry_run["path"], dry_run["due"]) == (folder, [postgresql])
    flip_a_byte(Path(folder) / "users.parquet")
    ok("verify", "--repair")
    assert not built(recmill.prepare("custom", source=postgresql, settings={"download.offline": True}))


@pytest.mark.servers
def test_the_password_is_nowhere_in_the_data_directory_or_the_output(postgresql, tmp_path):
    execute(postgresql, *SHOP)
    with_password = postgresql.replace("@", f":{server.PASSWORD}@")
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(f"extends = 'custom'\nsource.path = '{postgresql}?password={server.PASSWORD}'\n")
    commands = {
        ("prepare", "custom", "--source", f"{postgresql}?sslmode=disable", "--json"): 0,
        ("prepare", "custom", "--source", postgresql, "--set", "source.items=SELECT absent"): 2,
        ("prepare", "custom", "--source", with_password): 2,
        ("prepare", recipe): 2,
        ("schedule", "custom", "--source", with_password, "--cron", "0 3 * * *"): 2,
    }
    runs = [recmill_command(*command, "--data-dir", tmp_path / "data") for command in commands]
    assert [run.returncode for run in runs] == list(commands.values())
    assert Path(json.loads(runs[0].stdout)["path"]).is_dir()
    files = {file: file.read_bytes() for file in (tmp_path / "data").rglob("*") if file.is_file()}
    # The search finds the URL where it belongs: in the orders, and in Prefect's record of the flow's parameters.
    assert {"prefect", ".orders"} <= {file.parent.name for file in files if postgresql.encode() in files[file]}
    assert [file for file in files if server.PASSWORD.encode() in files[file]] == []
    assert [run.args for run in runs if server.PASSWORD in run.stdout + run.stderr] == []


@pytest.mark.parametrize(
    ("key", "address"),
    [
        ("source.path", "mysql://ann:hunter2@127.0.0.1/shop"),
        ("source.path", "jdbc:postgresql://127.0.0.1/shop?password=hunter2"),
        ("source.path", "host=127.0.0.1 user=ann password=hunter2"),
        ("source.path", Path("postgresql://ann:hunter2@127.0.0.1/shop")),
        ("source.path", "s3://key:hunter2@bucket/events"),
        ("source.items", "postgresql://ann:hunter2@127.0.0.1/shop"),
        ("source.items", "s3://bucket/items?secret_key=hunter2"),
    ],
)
def test_no_refusal_of_an_address_repeats_its_secret(tmp_path, key, address):
    with pytest.raises(RecmillError, match=key) as refusal:
        recmill.prepare("custom", settings={key: address, "download.offline": True}, data_dir=tmp_path)
    assert "hunter2" not in str(refusal.value)


def test_a_damaged_snapshot_is_replaced(sqlite, tmp_path):
    before, _ = read_source(tmp_path, sqlite)
    flip_a_byte(next(tmp_path.glob("data/raw/snapshots/*/interactions.parquet")))
    assert read_source(tmp_path, sqlite)[0]["raw_interactions"].equals(before["raw_interactions"])


def test_unused_snapshots_do_not_pile_up(sqlite, tmp_path):
    raw_dir = tmp_path / "data/raw"
    (tmp_path / "data/processed").mkdir(parents=True)

    def snapshot_aged(days, query):
        known = set(list_snapshots(raw_dir))
        read_source(tmp_path, sqlite, {"source.interactions": f"SELECT * FROM ratings {query}"})
        [folder] = set(list_snapshots(raw_dir)) - known
        os.utime(folder.path, (0, folder.path.stat().st_mtime - days * 86_400))
        return folder

    snapshot_aged(15, "LIMIT 1")
    older, newer = snapshot_aged(8, "LIMIT 2"), snapshot_aged(6, "LIMIT 3")
    assert set(list_snapshots(raw_dir)) == {older, newer}
    with temporary_snapshot(raw_dir) as in_use:
        (killed := in_use.path.with_name("dataframes-of-a-killed-run")).mkdir()
        assert set(recmill.Store(tmp_path / "data").gc()["removed"]) == {older.path, killed}
        assert set(list_snapshots(raw_dir)) == {newer, in_use}
