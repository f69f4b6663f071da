"""Everyone's lists in files and in database tables. The data are made up."""

import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import polars as pl
import pytest

import recmill
from flows.jobs.recommend import RecommendJob
from flows.outputs.list_tables import ListTable
from flows.outputs.lists import list_output
from flows.runtime.request import make_request
from pipeline.store.copies import list_copies
from tests import postgresql as server
from tests.made_up import csv_text, shop_csv, write_folder

FIVE = ["user_id", "rank", "item_id", "title", "score"]
ORIGIN = {"model": "mf", "model_key": "abc123", "written_at": "2026-01-02T03:04:05Z"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    files = {
        "interactions.csv": shop_csv(extra=[(0, "-7", 5), (0, "008", 5)]),
        "items.csv": csv_text("item_id,title", [("-7", '"Café, ""the"" first"'), ("008", "=1+1")]),
    }
    return recmill.train("custom", model="popularity", source=write_folder(root / "shop", files), data_dir=root)


@pytest.fixture
def stored(tmp_path):
    """Write a file of lists as the store holds it, with one item for each of some users."""

    def write(users, item="i", title="thing", **more):
        file = tmp_path / f"stored-{len(list(tmp_path.glob('stored-*')))}.parquet"
        rows = pl.DataFrame({"user_id": [str(user) for user in users]}, schema={"user_id": pl.String})
        constants = {"rank": 1, "item_id": item, "title": title, "score": pl.lit(0.5, pl.Float32), **more}
        columns = {name: pl.lit(value) if isinstance(value, str) else value for name, value in constants.items()}
        rows.with_columns(**columns).write_parquet(file, row_group_size=1000)
        return file

    return write


def run_on_sqlite(file, *statements):
    with closing(sqlite3.connect(file)) as connection, connection:
        return [connection.execute(statement).fetchall() for statement in statements][-1]


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def database(request, tmp_path):
    """The address of an empty database, and a function that runs SQL in it."""
    if request.param == "sqlite":
        return str(tmp_path / "shop.db"), partial(run_on_sqlite, tmp_path / "shop.db")
    url = request.getfixturevalue("postgresql")
    return url, partial(server.execute, url)


def test_each_format_has_the_same_lists_and_names_their_model_and_time(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("recmodels.tasks.task.SCORES_PER_BLOCK", 70)
    monkeypatch.setattr("recmodels.serving.model.ROWS_PER_GROUP", 10)
    started, write = datetime.now(UTC).replace(microsecond=0), partial(recmill.recommend_all, data_dir=tmp_path)
    expected = pl.read_parquet(write(trained).path)
    assert (expected.columns, expected.height, set(expected["item_id"])) == (FIVE, 58, {"-7", "008"})
    assert pl.read_parquet(write(trained, out=tmp_path / "a.pq").path).equals(expected)
    origins = [tuple(pl.read_parquet_metadata(tmp_path / "a.pq")[name] for name in ORIGIN)]
    as_text = expected.with_columns(pl.col("title").replace("=1+1", "'=1+1"))
    for name, read, rows in [
        ("a.jsonl", pl.read_ndjson, expected),
        ("a.json", pl.read_json, expected),
        ("a.CSV", partial(pl.read_csv, infer_schema=False), as_text),
        ("a.tsv", partial(pl.read_csv, infer_schema=False, separator="\t"), as_text),
    ]:
        found = read(write(trained, out=tmp_path / name).path)
        assert found.columns == [*FIVE, *ORIGIN]
        assert found.select(FIVE).cast(expected.schema).equals(rows)
        origins += found.select(*ORIGIN).unique().rows()
    assert [origin[:2] for origin in origins] == [("popularity", trained.path.name)] * 5
    assert all(started <= datetime.fromisoformat(origin[2]) <= datetime.now(UTC) for origin in origins)


def test_no_cell_of_a_csv_is_a_formula_and_changed_ids_are_counted(stored, tmp_path, caplog):
    users = ["007", "-5", "+4.5", "a=b", "=SUM(A1)", "@x", "-2+3", "\t=1"]
    list_output(tmp_path / "a.csv", None).write(stored(users, title="+cmd"), ORIGIN)
    found = pl.read_csv(tmp_path / "a.csv", infer_schema=False)
    assert found["user_id"].to_list() == ["007", "-5", "+4.5", "a=b", "'=SUM(A1)", "'@x", "'-2+3", "'\t=1"]
    assert set(found["title"]) == {"'+cmd"}
    assert '4 of the ids that were written, such as "\'=SUM(A1)"' in caplog.text


def test_lists_without_rows_keep_their_columns_and_a_further_column_stays(stored, tmp_path):
    for name in ("a.csv", "a.json", "a.parquet"):
        list_output(tmp_path / name, None).write(stored([], source="model"), ORIGIN)
    assert (tmp_path / "a.csv").read_text() == ",".join([*FIVE, "source", *ORIGIN]) + "\n"
    assert json.loads((tmp_path / "a.json").read_text()) == []
    assert pl.read_parquet(tmp_path / "a.parquet").columns == [*FIVE, "source"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "a.xlsx"], "cannot write .xlsx"),
        (["--out", "."], "is a folder"),
        (["--out", "a.csv", "--table", "top"], "do not go to a database"),
        (["--out", "a.db", "--table", ""], "cannot be called ''"),
        (["--out", "a.db", "--table", "x" * 64], "1 to 63 bytes"),
        (["--out", "postgresql://ann:hunter2@127.0.0.1/shop"], "PGPASSWORD"),
        (["--out", "mysql://ann:hunter2@127.0.0.1/shop"], "this kind of address"),
        (["--out", "host=127.0.0.1 password=hunter2"], "this kind of address"),
    ],
)
def test_a_wrong_destination_is_refused_before_any_work(cli, trained, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = cli("recommend", trained.path, "--all", "--no-prefect", *arguments)
    assert (status, message in err, "hunter2" in err) == (2, True, False), err
    assert list(tmp_path.iterdir()) == []


def test_the_command_fills_a_table_and_keeps_the_password_to_itself(cli, trained, database, tmp_path):
    address, sql = database
    status, out, err = cli("recommend", trained.path, "--all", "--out", address, "--no-prefect")
    assert (status, "has 58 rows" in err) == (0, True), err
    expected = pl.read_parquet(recmill.recommend_all(trained).path).sort("user_id", "rank").rows()
    found = sorted(sql("SELECT * FROM recommendations"))
    assert [row[:7] for row in found] == [(*row, "popularity", trained.path.name) for row in expected]
    assert [copy.place for copy in list_copies(tmp_path / "data/processed")] == [f"recommendations in {address}"]
    shown = [out, err, str(RecommendJob(make_request(trained), 10, address, False).flow_parameters())]
    shown += [file.read_text() for file in tmp_path.rglob("*.json")]
    assert not any(server.PASSWORD in text for text in shown)


def test_a_scheduled_run_fills_its_table(shop, tmp_path):
    shop.with_name("interactions.csv").write_text(shop_csv(extra=[(0, "rare", 5)]))
    recmill.nightly(shop, model="popularity", recommend=tmp_path / "new/a.db", top=1, table="top", data_dir=tmp_path)
    assert run_on_sqlite(tmp_path / "new/a.db", "SELECT count(*) FROM top") == [(29,)]


def test_a_schedule_warns_at_its_start_of_a_table_that_it_cannot_write(shop, tmp_path, monkeypatch, caplog):
    scheduler = SimpleNamespace(serve_schedule=lambda flow, name, parameters, *when: served.append(parameters))
    # These take the place of the modules that import Prefect.
    monkeypatch.setitem(sys.modules, "flows.runtime.scheduler", scheduler)
    monkeypatch.setitem(sys.modules, "flows.schedule", SimpleNamespace(scheduled=None))
    monkeypatch.setattr("flows.api.building.configure_prefect", lambda data_dir: None)
    file, served = tmp_path / "shop.db", []
    run_on_sqlite(file, "CREATE TABLE orders AS SELECT 1")
    for table in ("top", "orders"):
        recmill.schedule(shop, cron="0 3 * * *", model="popularity", recommend=file, table=table, data_dir=tmp_path)
        assert (served[-1]["recommend"], served[-1]["table"]) == (f"sqlite:///{file}", table)
        assert ("not a table of lists" in caplog.text) == (table == "orders")


def test_new_lists_replace_the_old_and_what_was_built_on_the_table_stays(database, stored):
    address, sql = database
    list_output(address, "top").write(stored(["007", "=1"], "old"), ORIGIN)
    sql("CREATE INDEX by_item ON top (item_id)", "CREATE VIEW best AS SELECT user_id, item_id, title FROM top")
    list_output(address, "top").write(stored(["007", "@x"], "new", "a\0b", source="model"), ORIGIN)
    assert sorted(sql("SELECT * FROM best")) == [("007", "new", "ab"), ("@x", "new", "ab")]
    assert sql("DROP INDEX by_item", "SELECT DISTINCT source FROM top") == [("model",)]
    [(time,)] = sql("SELECT DISTINCT written_at FROM top")
    assert datetime.fromisoformat(str(time)) == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    list_output(address, "top").write(stored(["8"]), ORIGIN)
    assert sql("SELECT user_id, source FROM top") == [("8", None)]


def test_a_table_of_the_users_own_keeps_its_types_and_a_failure_keeps_its_rows(database, stored):
    address, sql = database
    sql(
        "CREATE TABLE top (score double precision, title varchar(9), item_id text, rank smallint,"
        " user_id bigint CHECK (user_id < 2500), note text DEFAULT 'mine')"
    )
    list_output(address, "top").write(stored([7]), ORIGIN)
    with pytest.raises(recmill.RecmillError, match=r"stays as it was.*(?i:check constraint)"):
        list_output(address, "top").write(stored(range(3000), source="model"), ORIGIN)
    assert [row[:8] for row in sql("SELECT * FROM top")] == [(0.5, "thing", "i", 1, 7, "mine", "mf", "abc123")]
    assert len(sql("SELECT * FROM top")[0]) == 9


def test_a_name_stays_a_name_and_other_tables_are_left_alone(database, stored):
    address, sql = database
    sql("CREATE TABLE orders AS SELECT 'u' AS user_id, 'i' AS item_id")
    list_output(address, 'Ann\'s "top"; select').write(stored([1]), ORIGIN)
    sql('CREATE VIEW best AS SELECT * FROM "Ann\'s ""top""; select"')
    for name, reason in {"orders": "it has no rank, title, score", "best": "it is a view"}.items():
        with pytest.raises(recmill.RecmillError, match=reason):
            list_output(address, name).write(stored([2]), ORIGIN)
    assert (sql("SELECT * FROM orders"), sql("SELECT user_id FROM best")) == ([("u", "i")], [("1",)])


def test_a_sqlite_file_is_never_overwritten_and_no_other_file_is_taken_for_one(stored, tmp_path):
    run_on_sqlite(tmp_path / "shop", "CREATE TABLE orders AS SELECT 1")
    list_output(tmp_path / "shop", None).write(stored([1]), ORIGIN)
    assert run_on_sqlite(tmp_path / "shop", "SELECT count(*) FROM orders, recommendations") == [(1,)]
    (tmp_path / "notes.db").write_text("my notes")
    with pytest.raises(recmill.RecmillError, match="not a database"):
        list_output(tmp_path / "notes.db", None).write(stored([1]), ORIGIN)
    assert (tmp_path / "notes.db").read_text() == "my notes"


def test_a_reader_sees_the_old_lists_until_all_the_new_ones_are_there(database, stored, monkeypatch):
    address, sql = database
    table, count = list_output(address, "top"), "SELECT item_id, count(*) FROM top GROUP BY item_id"
    table.write(stored(range(5), "old"), ORIGIN)
    replace_rows, seen = ListTable._replace_rows, []

    def replace_and_look(*arguments):
        n_rows = replace_rows(*arguments)
        seen.append(sql(count))
        return n_rows

    monkeypatch.setattr(ListTable, "_replace_rows", replace_and_look)
    table.write(stored(range(2500), "new"), ORIGIN)
    assert [*seen, sql(count)] == [[("old", 5)], [("new", 2500)]]


def test_of_runs_at_the_same_time_one_wins_whole(database, stored):
    address, sql = database
    files = [stored(range(2000 * run, 2000 * (run + 1)), f"run {run}") for run in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda file: list_output(address, "top").write(file, ORIGIN), files))
    assert sql("SELECT count(DISTINCT item_id), count(*) FROM top") == [(1, 2000)]


@pytest.mark.servers
def test_postgresql_keeps_grants_in_any_schema_and_cuts_no_text_short(postgresql, stored):
    sql, table = partial(server.execute, postgresql), list_output(postgresql, "shop.Top")
    sql("CREATE SCHEMA shop")
    table.write(stored([1]), ORIGIN)
    sql('GRANT SELECT ON shop."Top" TO PUBLIC', 'ALTER TABLE shop."Top" ALTER item_id TYPE varchar(3)')
    table.write(stored([2]), ORIGIN)
    with pytest.raises(recmill.RecmillError, match="too long"):
        table.write(stored([3], "longer"), ORIGIN)
    assert sql("""SELECT user_id, has_table_privilege('public', 'shop."Top"', 'SELECT') FROM shop."Top" """) == [
        ("2", True)
    ]


@pytest.mark.servers
def test_a_role_that_may_only_insert_and_delete_can_replace_the_lists(postgresql, stored):
    list_output(postgresql, "top").write(stored([1]), ORIGIN)
    role = f"CREATE ROLE nightly LOGIN PASSWORD '{server.PASSWORD}'"
    server.execute(postgresql, role, "GRANT INSERT, DELETE ON top TO nightly")
    table = list_output(postgresql.replace("shop@", "nightly@"), "top")
    table.write(stored([2]), ORIGIN)
    with pytest.raises(recmill.RecmillError, match="must be owner"):
        table.write(stored([3], source="model"), ORIGIN)
    assert server.execute(postgresql, "SELECT user_id FROM top") == [("2",)]
