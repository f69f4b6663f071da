"""Copy a database's tables and the results of queries to Parquet files."""

import re
from pathlib import Path

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.catalog import INTERACTION_ROWS
from pipeline.sources.databases.address import is_query
from pipeline.sources.databases.connection import connect, explaining_database_errors
from pipeline.sources.databases.queries import list_tables, run_query
from pipeline.sources.snapshots.parquet_copy import write_parquet
from pipeline.sources.snapshots.snapshot import Snapshot, list_names
from pipeline.sources.tables.table_names import tables_by_name
from pipeline.store.atomic import publish
from pipeline.store.hashing import FileHashes, hash_file


def update(snapshot: Snapshot, hashes: FileHashes) -> bool:
    """Run all the queries in one transaction, replace the files whose rows differ, and return whether any did."""
    folder, database = snapshot.folder, snapshot.origin
    # This holds the SHA-256 of each table's file, so that a damaged one is never taken for unchanged.
    before = folder.record.get("checksums", {}) if snapshot.exists else {}
    drafts = {table: folder.path / f".{table}.draft" for table in snapshot.tables}
    names, checksums = {}, {}
    try:
        with connect(database, read_only=True) as connection:
            available = list_tables(connection, database)
            chosen = _choose_tables(snapshot, available)
            for table, text in chosen.items():
                path, draft = snapshot.path_of(table), drafts[table]
                is_table = text in available
                names[path.name] = name = f"the table {text} of {database}" if is_table else f"the query source.{table}"
                query = f"SELECT * FROM {available[text]}" if is_table else text
                with explaining_database_errors(name, f"Correct source.{table}, which is one query that only reads."):
                    write_parquet(run_query(connection, database, query), draft, name)
                checksums[table] = hash_file(draft)
                is_intact = path.exists() and hashes.of(path) == before.get(table)
                if is_intact and (checksums[table] == before[table] or _is_reordered(query, path, draft)):
                    checksums[table] = before[table]
                    draft.unlink()
        record = {"origin": snapshot.name, "names": names, "guessed": snapshot.guessed(chosen), "checksums": checksums}
        changed = [table for table in chosen if drafts[table].exists()]
        if not changed and record.items() <= folder.record.items():
            return False
        folder.write_record(origin=snapshot.name, is_complete=False)
        for table in changed:
            publish(drafts[table], snapshot.path_of(table))
        for table in snapshot.tables.keys() - chosen.keys():
            snapshot.path_of(table).unlink(missing_ok=True)
        folder.write_record(**record, is_complete=True)
        return True
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _choose_tables(snapshot: Snapshot, available: dict[str, str]) -> dict[str, str]:
    """Return each table's query, or its name in `available`, which is what `list_tables` returned."""
    unqualified = [name for name in available if "." not in name]
    listing = list_names(unqualified or list(available))
    chosen = {}
    for table, text in snapshot.tables.items():
        if text and (found := _find_table(text, available) or (is_query(text) and text)):
            chosen[table] = found
        elif text:
            raise RecmillError(
                f"source.{table} is {text[:60]!r}, but {snapshot.name} has no such table. It has {listing}.\n"
                "Give the name of a table or view, or a query that starts with SELECT or WITH."
            )
    usual = tables_by_name(name for name in unqualified if name not in chosen.values())
    if INTERACTION_ROWS in snapshot.unnamed and INTERACTION_ROWS not in usual:
        raise RecmillError(
            f"{snapshot.name} has no table called interactions. It has {listing}.\n"
            "Say which it is with --set source.interactions=TABLE, or give a query there."
        )
    return chosen | {table: name for table, name in usual.items() if table in snapshot.unnamed}


def _find_table(text: str, available: dict[str, str]) -> str | None:
    """Match a name as it is, or else without its quotes and in any letter case."""
    wanted = text.strip().replace('"', "")
    alike = [name for name in available if name.lower() == wanted.lower()]
    return next((name for name in (text, wanted, *alike) if name in available), None)


def _is_reordered(query: str, old: Path, new: Path) -> bool:
    """Return whether a query that asks for no order gave the same rows in another, as a server does at any time."""
    if re.search(r"\border\s+by\b", query, re.IGNORECASE):
        return False
    # A sum of the rows' hashes does not depend on their order. It wraps around at 64 bits, so two seeds are used.
    sums = [pl.struct(pl.all()).hash(seed).sum().alias(str(seed)) for seed in (1, 2)]
    first, second = (pl.scan_parquet(path, glob=False) for path in (old, new))
    if first.collect_schema() != second.collect_schema():
        return False
    return first.select(sums).collect(engine="streaming").equals(second.select(sums).collect(engine="streaming"))
