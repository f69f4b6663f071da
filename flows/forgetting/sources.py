"""Searching the sources for the users, and the downloads and raw files that came from them."""

import pkgutil
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from flows.forgetting.findings import Findings, delete
from flows.forgetting.lineage import READING_STAGES, Folder
from flows.forgetting.user_ids import UserIds
from flows.runtime.request import RAW, STORE
from pipeline.config.recipe import Recipe
from pipeline.config.recipe_file import load_recipe
from pipeline.config.schema import USER_ID
from pipeline.config.task import predicts_lists
from pipeline.errors import RecmillError
from pipeline.sources.catalog import OWN_TABLES
from pipeline.sources.download.receipts import Receipt, Receipts
from pipeline.sources.readers.custom.columns import match_tables
from pipeline.sources.tables.discovery import find_files
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages.raw_inputs import RawInputs
from pipeline.stages.read.stage import SOURCE, TABLE_SETTINGS, table_input
from pipeline.store.artifact import read_record
from pipeline.store.hashing import HASHES, FileHashes
from pipeline.store.locks import locked
from pipeline.store.stage import StageOutput

STILL_THERE = "is a source that still has them, so the next run that reads it brings them back"
NOT_ASKED = "is a source that had them when it was last copied, and was not asked again"


class SourceSearch:
    """Searches the sources as they are now. It asks no server, and keeps what it reads in memory."""

    def __init__(self, data_dir: Path, users: UserIds, findings: Findings) -> None:
        self._raw_dir, self._hashes = data_dir / RAW, FileHashes(data_dir / STORE / HASHES)
        self._users, self._findings = users, findings
        self._receipts = Receipts(self._raw_dir)

    def search_recipes(self, folders: Collection[Folder], selected: Collection[Folder]) -> None:
        """Read the ids in the source of each recipe that built one of the `folders`."""
        requests: dict[str, tuple[str, dict[str, Any]]] = {}
        had_them = set()
        for folder in folders:
            provenance = read_record(folder.location.provenance_file) or {}
            if "recipe" not in provenance or Path(provenance["recipe"]).is_dir():
                continue
            if provenance.get("command") == "embed":
                if folder in selected and Path(provenance["recipe"]).exists():
                    self._findings.not_reached[provenance["recipe"]] = "is a file of tags that had them"
                continue
            settings = provenance.get("settings", {}).items()
            reading = {key: value for key, value in settings if key.partition(".")[0] in ("source", "columns", "task")}
            requests[request := repr((provenance["recipe"], sorted(reading.items())))] = provenance["recipe"], reading
            if folder in selected:
                had_them.add(request)
        searched = set()
        for request, (name, reading) in requests.items():
            try:
                recipe = load_recipe(name, reading)
                if (source := (recipe.source, recipe.columns)) not in searched:
                    self._search(recipe)
                    searched.add(source)
            except (RecmillError, OSError) as error:
                if request in had_them:
                    problem = self._users.redact(str(error).splitlines()[0].rstrip("."))
                    self._findings.not_reached[name] = f"has a source that could not be searched ({problem})"

    def search_raw_files(self, selected: Collection[Folder]) -> None:
        """Add the files in data/raw from which a folder that holds the users was read, whatever its recipe says now."""
        read = {folder.source for folder in selected if folder.location.stage in READING_STAGES}
        for file in sorted(self._raw_dir.rglob("*")) if read else ():
            is_hidden = any(part.startswith(".") for part in file.relative_to(self._raw_dir).parts)
            if not is_hidden and file.is_file() and self._hashes.of(file) in read:
                self._add(file, "is a raw file that has them, and that was placed by hand or is a published dataset")

    def _search(self, recipe: Recipe) -> None:
        inputs = RawInputs(recipe, self._raw_dir).source
        paths = {}
        for name, source in inputs.items():
            # The one is generated, and the other has not been downloaded.
            if isinstance(source, StageOutput) or source.fingerprint(self._hashes) is None:
                return
            paths[name] = source.fetch(self._hashes)
        for table, ids in _user_columns(recipe, paths):
            if self._users.are_in(ids.cast(pl.String).unique().rechunk().to_arrow()):
                self._add(paths.get(table_input(table)) or paths[SOURCE], STILL_THERE)

    def _add(self, path: Path, why: str) -> None:
        """Remove a download of the user's own address, and list any other file."""
        if not (receipt := self._own_download(path)):
            self._findings.not_reached.setdefault(str(path), why)
            return
        self._findings.remove_later(path, "is a download that has their rows", partial(self._remove_download, receipt))
        self._findings.not_reached[receipt.address] = NOT_ASKED

    def _own_download(self, path: Path) -> Receipt | None:
        if not (path.is_relative_to(self._raw_dir / "own") and path.is_file()):
            return None
        return self._receipts.of(path.relative_to(self._raw_dir).as_posix(), self._hashes.of(path))

    def _remove_download(self, receipt: Receipt) -> None:
        file = self._raw_dir / receipt.file
        with locked(self._raw_dir / ".locks" / receipt.file, file.name):
            # A download that broke off is kept beside it, under a longer name.
            for path in file.parent.iterdir():
                if path.name.startswith(file.name):
                    delete(path)
            self._receipts.keep_only(receipt.file, "")


def _user_columns(recipe: Recipe, paths: Mapping[str, Path]) -> Iterator[tuple[str, pl.Series]]:
    """Yield each table's name and user ids, with those of the rows that the recipe leaves out."""
    outside = {table: str(paths[table_input(table)]) for table in TABLE_SETTINGS if table_input(table) in paths}
    files = find_files(paths.get(SOURCE), recipe.source.name, recipe.source.table_paths | outside)
    reading = recipe.source.reading.model_copy(update={"where": None, "bad_rows": "skip"})
    reader = TableReader(files, reading, recipe.columns.names)
    if files.layout.reader != OWN_TABLES.reader:
        raw = pkgutil.resolve_name(files.layout.reader)(reader)
        tables = (raw.interactions, raw.tags, raw.user_fields)
        yield from (("", rows[USER_ID]) for rows in tables if USER_ID in rows.columns)
        return
    for table, header in match_tables(reader, recipe.columns, predicts_lists(recipe.task)).items():
        if USER_ID in header.known:
            # A sequence cannot be read without its items.
            wanted = header.known.values() if reader.has_sequences else [header.known[USER_ID]]
            yield table, reader.read(table, list(wanted))[USER_ID]
