"""Searching the sources for the users, and the downloads and raw files that came from them."""

import pkgutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from flows.forgetting.artifacts import names_recipe
from flows.forgetting.findings import Findings, delete
from flows.forgetting.lineage import Folder
from flows.forgetting.user_ids import UserIds
from flows.jobs.embed import EmbedJob
from flows.runtime.request import RAW, STORE
from pipeline.config.recipe import Recipe
from pipeline.config.recipe_file import load_recipe
from pipeline.config.schema import USER_ID
from pipeline.config.task import predicts_lists
from pipeline.errors import RecmillError
from pipeline.sources.catalog import OWN_TABLES
from pipeline.sources.download.receipts import Receipt, Receipts
from pipeline.sources.readers.custom.columns import match_tables
from pipeline.sources.snapshots.folder import SNAPSHOTS, SnapshotFolder, list_snapshots, snapshot_of
from pipeline.sources.snapshots.local_tables import open_source
from pipeline.sources.snapshots.snapshot import distinct_snapshots
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages.raw_inputs import RawInputs
from pipeline.stages.read.stage import SOURCE, table_input
from pipeline.store.artifact import read_record
from pipeline.store.hashing import HASHES, FileHashes
from pipeline.store.locks import locked, locked_if_free
from pipeline.store.stage import StageOutput

STILL_THERE = "is a source that still has them, so the next run that reads it brings them back"
NOT_ASKED = "is a source that had them when it was last copied, and was not asked again"
_READING_SECTIONS = ("source", "columns", "task")


class SourceSearch:
    """Searches the sources as they are now. It asks no server, and keeps what it reads in memory."""

    def __init__(self, data_dir: Path, users: UserIds, findings: Findings) -> None:
        self._raw_dir, self._hashes = data_dir / RAW, FileHashes(data_dir / STORE / HASHES)
        self._users, self._findings = users, findings
        self._receipts = Receipts(self._raw_dir)
        # These have been searched, or belong to other recipes.
        self._known_snapshots: set[SnapshotFolder] = set()

    def search_recipes(self, own: Collection[Folder], others: Collection[Folder], selected: Collection[Folder]) -> None:
        """Read the ids in the source of each recipe that built one of the `own` folders, and go through the snapshots.

        Args:
            own: The folders of the recipes whose users these are.
            others: The folders of the other recipes, whose snapshots are left alone.
            selected: The folders that hold the users.
        """
        had_them, searched = _requests(selected), []
        for text, (name, settings) in _requests(own).items():
            try:
                recipe = load_recipe(name, settings)
                if (recipe.source, recipe.columns) not in searched:
                    self._search(recipe)
                    searched.append((recipe.source, recipe.columns))
            except (RecmillError, OSError) as error:
                if text in had_them:
                    problem = self._users.redact(str(error).splitlines()[0].rstrip("."))
                    self._findings.not_reached[name] = f"has a source that could not be searched ({problem})"
        for name, settings in _requests(others).values():
            with suppress(RecmillError, OSError):
                self._known_snapshots |= self._snapshots_of(load_recipe(name, settings))
        for snapshot in list_snapshots(self._raw_dir):
            with locked_if_free(snapshot.lock_file) as is_free:
                # A running call removes the copy of its DataFrames itself.
                if snapshot not in self._known_snapshots and (is_free or not snapshot.is_temporary):
                    why = "is a snapshot that could not be searched"
                    self._findings.remove_later(snapshot.path, why, snapshot.remove)

    def search_raw_files(self, selected: Collection[Folder]) -> None:
        """Add the files from which a folder that holds the users was read, whatever its recipe says now."""
        read = {folder.source for folder in selected} - {None}
        for file in sorted(self._raw_dir.rglob("*")) if read else ():
            top = file.relative_to(self._raw_dir).parts[0]
            if top != SNAPSHOTS and not top.startswith(".") and file.is_file() and self._hashes.of(file) in read:
                self._add(file, "is a raw file that has them, and that was placed by hand or is a published dataset")
        for provenance in filter(None, (read_record(folder.location.provenance_file) for folder in selected)):
            if provenance.get("command") == EmbedJob.command and Path(provenance["recipe"]).exists():
                self._findings.not_reached[provenance["recipe"]] = "is a file of tags that had them when it was read"
            if "pulled_from" in provenance:
                self._findings.not_reached[provenance["pulled_from"]] = "is where artifacts with them were pulled from"

    def _search(self, recipe: Recipe) -> None:
        paths = {}
        for name, source in RawInputs(recipe, self._raw_dir).source.items():
            # The one is generated, and the other has not been downloaded or copied.
            if isinstance(source, StageOutput) or source.fingerprint(self._hashes) is None:
                return
            paths[name] = source.fetch(self._hashes)
        with open_source(paths, recipe.source) as files:
            tables = [table for table, ids in _user_columns(recipe, files) if self._users.are_in(ids.to_arrow())]
        self._known_snapshots |= self._snapshots_of(recipe)
        for table in tables:
            self._add(paths.get(table_input(table)) or paths[SOURCE], STILL_THERE)

    def _snapshots_of(self, recipe: Recipe) -> set[SnapshotFolder]:
        return {snapshot.folder for snapshot in distinct_snapshots(RawInputs(recipe, self._raw_dir).source.values())}

    def _add(self, path: Path, why: str) -> None:
        """Remove a snapshot, or a download of the user's own address, and list any other file."""
        if snapshot := snapshot_of(path):
            self._findings.remove_later(snapshot.path, "is a snapshot that has their rows", snapshot.remove)
            self._findings.not_reached[snapshot.origin] = NOT_ASKED
        elif receipt := self._own_download(path):
            remove = partial(self._remove_download, receipt)
            self._findings.remove_later(path, "is a download that has their rows", remove)
            self._findings.not_reached[receipt.address] = NOT_ASKED
        else:
            self._findings.not_reached.setdefault(str(path), why)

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


def _requests(folders: Collection[Folder]) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return the distinct recipes that built the folders, each with those overrides that say what it reads."""
    requests = {}
    for provenance in filter(None, (read_record(folder.location.provenance_file) for folder in folders)):
        name = provenance.get("recipe", "")
        if names_recipe(name):
            overrides = sorted(provenance.get("settings", {}).items())
            settings = {key: value for key, value in overrides if key.partition(".")[0] in _READING_SECTIONS}
            requests[repr((name, settings))] = name, settings
    return dict(sorted(requests.items()))


def _user_columns(recipe: Recipe, files: SourceFiles) -> Iterator[tuple[str, pl.Series]]:
    """Yield each table's name and user ids, with those of the rows that the recipe leaves out."""
    reading = recipe.source.reading.model_copy(update={"where": None, "bad_rows": "skip"})
    reader = TableReader(files, reading, recipe.columns.names)
    if files.layout.reader != OWN_TABLES.reader:
        raw = pkgutil.resolve_name(files.layout.reader)(reader)
        tables = (raw.interactions.counts(USER_ID), raw.tags, raw.user_fields)
        yield from (("", _distinct(rows)) for rows in tables if USER_ID in rows.columns)
        return
    for table, header in match_tables(reader, recipe.columns, predicts_lists(recipe.task)).items():
        if USER_ID in header.known:
            # A sequence cannot be read without its items.
            wanted = header.known.values() if reader.has_sequences else [header.known[USER_ID]]
            yield table, _distinct(reader.read(table, list(wanted)))


def _distinct(rows: pl.DataFrame) -> pl.Series:
    return rows[USER_ID].unique().cast(pl.String).rechunk()
