"""Accepting a table in memory where a file is expected. It is written to Parquet, and read exactly as a file is."""

import functools
import inspect
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from flows.runtime.request import RAW, STORE, data_directory
from pipeline.errors import RecmillError
from pipeline.sources.catalog import INTERACTION_ROWS
from pipeline.sources.snapshots.folder import renaming, temporary_snapshot
from pipeline.stages.read.stage import TABLE_SETTINGS
from pipeline.store.hashing import HASHES, FileHashes

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
# A path, a URL, a polars, pandas or Arrow table, or a dict of such tables by name. Their classes are slow to import.
Source = Any
_TABLES = "a polars, pandas or Arrow table, or a list of dicts"


@contextmanager
def as_file(table: Any) -> Iterator[Path]:
    """Yield the path of a table of items."""
    if _is_path(table):
        yield Path(table).expanduser().absolute()
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "items.parquet"
        # An empty list names no columns.
        table = {"item_id": []} if isinstance(table, list) and not table else table
        _write(table, path, "the table", "The items are not a table")
        with renaming({path: "the table"}):
            yield path


def accepts_tables(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Let a function that takes `source`, `settings` and `data_dir` be given tables in memory. It gets their files."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def with_files(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        call = signature.bind(*args, **kwargs)
        source, settings, data_dir = (call.arguments.get(name) for name in ("source", "settings", "data_dir"))
        with source_on_disk(source, settings, data_dir) as (source, settings):
            call.arguments.update(source=source, settings=settings)
            return function(*call.args, **call.kwargs)

    return with_files


@contextmanager
def source_on_disk(
    source: Source, settings: Mapping[str, Any] | None, data_dir: Any
) -> Iterator[tuple[Any, Mapping[str, Any] | None]]:
    """Yield a source and settings in which each table in memory is a file, which is removed afterwards."""
    in_source = {} if source is None or _is_path(source) else _tables_of(source)
    in_settings: dict[str, Any] = {
        table: value for table in TABLE_SETTINGS if is_table(value := (settings or {}).get(f"source.{table}"))
    }
    if not (in_source or in_settings):
        yield source, settings
        return
    if twice := [table for table in in_source if f"source.{table}" in (settings or {})]:
        raise RecmillError(f"The {twice[0]} are given both in source and as source.{twice[0]}.\nLeave one out.")

    directory, settings = data_directory(data_dir), dict(settings or {})
    with temporary_snapshot(directory / RAW) as folder:
        names = {}
        for table, value in (in_source | in_settings).items():
            if _is_path(value):
                is_local = value and "://" not in str(value)
                settings[f"source.{table}"] = Path(value).expanduser().absolute() if is_local else value
                continue
            path = folder.path / f"{table}.parquet"
            names[path] = f"the DataFrame of {table}"
            _write(value, path, names[path], f"The {table} are not a table")
            settings[f"source.{table}"] = path.name if in_source else str(path)
        folder.write_record(origin="the source in memory", names={path.name: name for path, name in names.items()})
        try:
            with renaming({folder.path: folder.origin, **names}):
                yield folder.path if in_source else source, settings
        finally:
            for path in names:
                FileHashes(directory / STORE / HASHES).forget(path)


def is_table(value: object) -> bool:
    """Return whether a value is a table in memory, without importing its library."""
    if isinstance(value, Sequence):
        return not isinstance(value, str) and any(isinstance(row, Mapping) for row in value[:1])
    return any(hasattr(type(value), name) for name in ("__arrow_c_stream__", "collect_schema", "itertuples"))


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _tables_of(source: Source) -> dict[str, Any]:
    """Return the tables of a source in memory, by their names in the [source] section."""
    if not isinstance(source, Mapping):
        if not is_table(source):
            raise RecmillError(
                f"source cannot be of the type {type(source).__name__}.\n"
                f"Give a path, a URL, {_TABLES}, or a dict of such tables by name."
            )
        return {INTERACTION_ROWS: source}
    tables = {table: value for table, value in source.items() if value is not None}
    if unknown := [table for table in tables if table not in TABLE_SETTINGS]:
        raise RecmillError(
            f"source has the key {unknown[0]!r}, which is not the name of a table.\n"
            f"Give a DataFrame, or a dict with the keys {', '.join(TABLE_SETTINGS)}, or some of them."
        )
    if INTERACTION_ROWS not in tables:
        raise RecmillError(
            'source has no interactions.\nAdd them, or replace a single table with settings={"source.items": table}.'
        )
    return tables


def _write(table: Any, path: Path, name: str, problem: str) -> None:
    """Write a table that messages call `name`, or raise an error that begins with `problem`."""
    from pipeline.sources.snapshots.dataframes import CONVERSION_ERRORS, to_arrow
    from pipeline.sources.snapshots.parquet_copy import write_parquet

    try:
        write_parquet(to_arrow(table, name), path, name)
    except CONVERSION_ERRORS as error:
        reason = str(error).partition("\n")[0]
        raise RecmillError(f"{problem} ({reason}).\nGive a file's path, {_TABLES}.") from None
