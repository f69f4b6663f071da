"""Set aside the tables that must not stop a run: tags that are not used, and tables found under a guessed name."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pipeline.config.recipe import Columns
from pipeline.errors import RecmillError
from pipeline.sources.catalog import TAG_ROWS
from pipeline.sources.readers.custom.columns import Header, format_names, match_columns
from pipeline.sources.tables.table_reader import TableReader


def set_aside_tables(reader: TableReader, columns: Columns, uses_tags: bool) -> tuple[list[str], list[str]]:
    """Take the unused tags out of the reader's files, and any guessed table that has no column of ids.

    Returns:
        The column names of those tables, which a setting may still name, and a warning for each guessed one.
    """
    names: list[str] = []
    warnings: list[str] = []
    if uses_tags and TAG_ROWS in reader.files.unusable:
        raise RecmillError(reader.files.unusable[TAG_ROWS])
    if not uses_tags and TAG_ROWS in reader.files.parts:
        with suppress(RecmillError):
            names += match_columns(reader, TAG_ROWS, columns).names
        _remove(reader, TAG_ROWS)
    for table in sorted(reader.files.parts.keys() & set(reader.files.guessed)):
        with passing_over_if_guessed(reader, table, warnings):
            header = match_columns(reader, table, columns)
            names += header.names
            _require_id(header)
    return names, warnings


@contextmanager
def passing_over_if_guessed(reader: TableReader, table: str, warnings: list[str]) -> Iterator[None]:
    """If the table's name was a guess, turn an error in reading it into one of `warnings`, and go on without it."""
    try:
        yield
    except RecmillError as error:
        if table not in reader.files.guessed:
            raise
        problem, _, remedy = reader.files.without_folders(str(error)).partition("\n")
        warnings.append(
            f"{reader.files.name(table)} may be the table of {table}, but is not used: {problem}\n"
            f'{" ".join(remedy.splitlines())} If it is no such table, use --set source.{table}="".'
        )
        _remove(reader, table)


def _require_id(header: Header) -> None:
    for role in header.missing:
        raise RecmillError(
            f"it has no column {role}, but {format_names(header.names)}.\n"
            f"Say which it is with --set columns.{role}=NAME."
        )


def _remove(reader: TableReader, table: str) -> None:
    parts = {other: parts for other, parts in reader.files.parts.items() if other != table}
    reader.files = replace(reader.files, parts=parts)
    reader.rows_in.pop(table, None)
    reader.dropped = {reason: count for reason, count in reader.dropped.items() if not reason.startswith(f"{table}_")}
