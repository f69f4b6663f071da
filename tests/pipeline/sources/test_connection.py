"""Addresses of databases, and connections to them."""

import sys
from pathlib import Path

import pytest

from pipeline.errors import RecmillError
from pipeline.sources.databases.address import parse_database_url
from pipeline.sources.databases.connection import connect


@pytest.mark.parametrize(
    ("url", "database"),
    [
        ("postgres://ann@db:5432/shop?sslmode=require", "postgresql://ann@db:5432/shop?sslmode=require"),
        ("postgresql+psycopg://db/shop", "postgresql://db/shop"),
        ("sqlite:///shop.db", Path("/base/shop.db")),
        ("sqlite:////srv/shop.db", Path("/srv/shop.db")),
        ("shop.db", None),
    ],
)
def test_urls_are_read_as_sqlalchemy_writes_them(url, database):
    assert parse_database_url(url, Path("/base")) == database


@pytest.mark.parametrize(
    "rest", ["ann:hunter2@db/shop", "ann:hunter2/#?@@db", "ann@corp:hunter2@db", "db?a=b&pass%77ord=hunter2"]
)
def test_a_password_in_a_url_is_refused_and_not_repeated(rest):
    with pytest.raises(RecmillError, match="PGPASSWORD") as refusal:
        parse_database_url(f"postgresql://{rest}")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def test_only_what_is_committed_stays_and_a_reader_changes_nothing(tmp_path, request, kind):
    database = tmp_path / "a shop?#%.db" if kind == "sqlite" else request.getfixturevalue("postgresql")
    with connect(database, read_only=False) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE orders AS SELECT 1 AS id")
        connection.commit()
        cursor.execute("INSERT INTO orders VALUES (2)")
    with pytest.raises(RecmillError, match=r"read-?only"), connect(database, read_only=True) as connection:
        connection.execute("DELETE FROM orders").close()
    with connect(database, read_only=True) as connection, connection.execute("SELECT * FROM orders") as cursor:
        assert cursor.fetchall() == [(1,)]


@pytest.mark.servers
def test_a_wrong_password_is_named_as_the_cause(postgresql, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    with pytest.raises(RecmillError, match="password authentication failed") as error:
        connect(postgresql, read_only=True).__enter__()
    assert "hunter2" not in str(error.value)


def test_a_missing_driver_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite", None)
    with pytest.raises(RecmillError, match=r"recmill\[databases\]"):
        connect(tmp_path / "shop.db", read_only=True).__enter__()
