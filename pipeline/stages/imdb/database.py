"""Read a cinemagoer SQLite database as if it were the TSV files that it was built from.

Its tables are queried directly, because cinemagoer's get_movie loses co-directors.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl

from pipeline.errors import RecmillError

BLOCK_ROWS = 200_000

# cinemagoer stores ids without their prefix.
_TSV_EXPRESSIONS = {
    "tconst": "printf('tt%07d', tconst)",
    "titleId": "printf('tt%07d', titleId)",
    "nconst": "printf('nm%07d', nconst)",
    "directors": "'nm' || replace(nullif(directors, ''), ',', ',nm')",
}


def has_table(path: Path, name: str) -> bool:
    """Return whether the database has the table of an IMDb file such as "title.akas"."""
    with _connect(path) as database:
        return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_table_name(name)]).fetchall())


def read_table(
    path: Path, name: str, columns: Sequence[str], select: Callable[[pl.LazyFrame], pl.LazyFrame], ids: pl.Series | None
) -> pl.DataFrame:
    """Return what `select` keeps of the `columns`, as strings. `ids` restricts the first column through its index."""
    expressions = ", ".join(_TSV_EXPRESSIONS.get(column, f"CAST({column} AS TEXT)") for column in columns)
    query, parameters = f"SELECT {expressions} FROM {_table_name(name)}", []
    if ids is not None:
        query += f" WHERE {columns[0]} IN (SELECT value FROM json_each(?))"
        parameters = [json.dumps(ids.unique().str.slice(2).cast(pl.Int64, strict=False).to_list())]
    schema = dict.fromkeys(columns, pl.String)
    parts = [select(pl.LazyFrame(schema=schema)).collect()]
    with _connect(path) as database:
        cursor = database.execute(query, parameters)
        while rows := cursor.fetchmany(BLOCK_ROWS):
            parts.append(select(pl.LazyFrame(rows, schema, orient="row")).collect())
    return pl.concat(parts)


def _table_name(name: str) -> str:
    return name.replace(".", "_")


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise RecmillError(
            f"{path} is not a complete cinemagoer database ({error}).\n"
            "Give --imdb a folder of IMDb's TSV files, or the SQLite file that s32cinemagoer.py makes of them."
        ) from None
