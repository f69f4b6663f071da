"""Deciding which folders of a store hold the users' data.

Few tables have a user's id. The others have an index, or only what was learned from the user's rows. So the search
starts from the tables that have the id, and follows the hashes by which each manifest names its inputs.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flows.forgetting.user_ids import UserIds
from flows.runtime.model_stages import MODEL
from flows.runtime.references import BENCHMARK
from pipeline.config.schema import ITEM_ID, ITEM_IDX, ITEMS, PROFILE_TAGS, TAG_VECTORS, USER_ID, USER_IDX
from pipeline.sources.catalog import INTERACTION_ROWS
from pipeline.stages.plan import DATASET, EMBEDDINGS
from pipeline.stages.read.stage import SOURCE, table_input
from pipeline.store.artifact import MANIFEST, Artifact, read_manifest
from pipeline.store.hashing import hash_file
from pipeline.store.inventory import list_locations
from pipeline.store.location import DAMAGED, ArtifactLocation

_READING_STAGES = ("read", "tags")
FINISHED_FOLDERS = (DATASET, EMBEDDINGS)
# These stages list by id every user whose rows they keep, so their own tables decide, whatever their inputs held.
_LISTING_STAGES = (*_READING_STAGES, "filter", "attributes", "profiles", *FINISHED_FOLDERS)
# These tables have no column of users, and are made from the users' tags.
_FROM_TAGS = (
    ITEMS.profiles.file,
    *(table.file for table in TAG_VECTORS.values()),
    *(ITEMS.vectors(encoder).file for encoder in TAG_VECTORS),
)
NAMED, COMPUTED, QUOTED = "has their rows", "was computed from their rows", "quotes their id"
UNREADABLE = "is damaged, and may have their rows"


@dataclass(frozen=True)
class TableScan:
    """Holds what was found in one Parquet file."""

    columns: frozenset[str] = frozenset()
    has_id: bool = False
    is_damaged: bool = False

    @property
    def is_index(self) -> bool:
        """Whether it gives each user's index."""
        return {USER_ID, USER_IDX} <= self.columns

    @property
    def has_pairs(self) -> bool:
        """Whether its rows are pairs of a user and an item."""
        return bool(self.columns & {USER_ID, USER_IDX} and self.columns & {ITEM_ID, ITEM_IDX})


@dataclass(eq=False)
class Folder:
    """An artifact's folder, in its place or set aside as damaged. `manifest` is empty if it cannot be read."""

    path: Path
    location: ArtifactLocation
    manifest: Mapping[str, Any]
    tables: dict[str, TableScan] = field(default_factory=dict)

    @property
    def is_published(self) -> bool:
        """Whether it is in its place."""
        return self.path == self.location.folder

    @property
    def has_id(self) -> bool:
        """Whether one of its tables has one of the ids."""
        return any(table.has_id for table in self.tables.values())

    @property
    def inputs(self) -> set[str]:
        """The hashes of what it was built from. A model's folder only names its dataset, and takes nothing from it."""
        inputs = self.manifest.get("inputs", {})
        return {digest for name, digest in inputs.items() if (self.location.stage, name) != (MODEL, DATASET)}

    @property
    def hashes(self) -> dict[str, str]:
        """The hash of each of its files."""
        return {name: file["sha256"] for name, file in self.manifest.get("files", {}).items()}

    @property
    def fingerprints(self) -> set[str]:
        """The hashes by which later stages name it as a whole. A model's folder stands in for its two stages."""
        if not self.hashes or "key" not in self.manifest:
            return set()
        return {Artifact(self.path, self.manifest).fingerprint, *(self.inputs if self.location.stage == MODEL else ())}

    @property
    def source(self) -> str | None:
        """The hash of the raw interactions or tags that it was read from."""
        inputs = self.manifest.get("inputs", {}) if self.location.stage in _READING_STAGES else {}
        return inputs.get(table_input(INTERACTION_ROWS)) or inputs.get(SOURCE) or None


class Lineage:
    """Finds the folders that hold the users.

    Attributes:
        folders: Every folder of the store.
        holding: Those that hold the users, with the reason. Each comes after the folders that show that it does.
        held: The hashes of the files and folders that hold them.
    """

    def __init__(self, root: Path, users: UserIds) -> None:
        self._users = users
        # Datasets and models are made of hard links, so most files are met several times.
        self._scans: dict[tuple[int, int], TableScan] = {}
        damaged = (path for path in sorted(root.glob(f"{DAMAGED}/*/*")) if path.is_dir())
        places = {location.folder: location for location in list_locations(root)}
        places |= {path: ArtifactLocation(root, path.parent.name.rpartition("-")[0], path.name) for path in damaged}
        self.folders = [self._open(path, location) for path, location in places.items()]
        self.holding: dict[Folder, str] = {}
        self.held: set[str] = set()
        self._clean: set[str] = set()
        self._search_tables()
        self._follow_inputs()
        self._search_the_rest()

    def connected_to(self, start: Collection[Folder]) -> set[Folder]:
        """Return those of `holding` that are among `start`, or have the same users because they share its rows.

        Tables of ids alone connect nothing, since two unrelated shops may both number their users from 1.
        """
        shared = {folder.source for folder in self.holding} - {None}
        for folder in self.holding:
            with_pairs = (name for name, table in folder.tables.items() if table.has_pairs)
            shared |= folder.fingerprints | {folder.hashes.get(name) for name in with_pairs} & self.held
        links = {
            folder: shared & {folder.source, *folder.inputs, *folder.hashes.values(), *folder.fingerprints}
            for folder in self.holding
        }
        connected, added = set(), self.holding.keys() & set(start)
        while added:
            connected |= added
            # One benchmark may compare unrelated datasets.
            reached = set().union(*(links[folder] for folder in added if folder.location.stage != BENCHMARK))
            added = {folder for folder in self.holding.keys() - connected if links[folder] & reached}
        stages = {stage for folder in connected for stage in folder.manifest.get("stages", {}).items()}
        return connected | {folder for folder in self.holding if (folder.location.stage, folder.path.name) in stages}

    def untraceable(self) -> Iterator[Folder]:
        """Yield the folders that have users by index only, and none of whose inputs is in the store any more."""
        known = {digest for folder in self.folders for digest in (*folder.hashes.values(), *folder.fingerprints)}
        for folder in self.folders:
            columns = {name for table in folder.tables.values() for name in table.columns}
            is_known = folder in self.holding or folder.inputs & known or self._clean & {*folder.hashes.values()}
            if USER_IDX in columns and USER_ID not in columns and not is_known:
                yield folder

    def _open(self, path: Path, location: ArtifactLocation) -> Folder:
        folder = Folder(path, location, read_manifest(path) or {})
        hashes = folder.hashes
        for file in sorted(path.rglob("*.parquet")):
            name = file.relative_to(path).as_posix()
            try:
                status = file.stat()
                if (inode := (status.st_dev, status.st_ino)) not in self._scans or not status.st_ino:
                    self._scans[inode] = self._scan(file, hashes.get(name))
            except FileNotFoundError:
                # Nothing is locked while the findings are only shown.
                continue
            folder.tables[name] = self._scans[inode]
        return folder

    def _scan(self, file: Path, expected_hash: str | None) -> TableScan:
        try:
            with pq.ParquetFile(file) as table:
                columns = frozenset(table.schema_arrow.names)
                if USER_ID not in columns:
                    return TableScan(columns)
                found = [self._users.are_in(batch[USER_ID]) for batch in table.iter_batches(columns=[USER_ID])]
        except (FileNotFoundError, PermissionError):
            raise
        except (pa.ArrowException, OSError, ValueError):
            return TableScan(is_damaged=True)
        return TableScan(columns, any(found), is_damaged=expected_hash not in (None, hash_file(file)))

    def _search_tables(self) -> None:
        """Sort the files of the stages that list their users into those that hold these and those that do not."""
        listing = (folder for folder in self.folders if folder.location.stage in _LISTING_STAGES)
        for folder in sorted(listing, key=lambda folder: _LISTING_STAGES.index(folder.location.stage)):
            held = set(_files_with_users(folder.tables)) & folder.hashes.keys()
            self.held |= {folder.hashes[name] for name in held}
            if folder.has_id:
                self.holding[folder] = NAMED
                self.held |= folder.fingerprints
            # A finished folder also has files of other stages, whose lineage its own tables do not show.
            is_mixed = folder.has_id and folder.location.stage in FINISHED_FOLDERS
            if not is_mixed and not any(table.is_damaged for table in folder.tables.values()):
                self._clean |= {digest for name, digest in folder.hashes.items() if name not in held}
        self.held -= self._clean

    def _follow_inputs(self) -> None:
        """Add what was computed from a file that holds the users, until nothing more is found."""
        from_tables = set(self.held)
        others = [folder for folder in self.folders if folder.location.stage not in _LISTING_STAGES]
        while added := [
            folder
            for folder in others
            if folder not in self.holding
            and (folder.has_id or folder.inputs & self.held or from_tables & {*folder.hashes.values()})
        ]:
            for folder in added:
                self.holding[folder] = NAMED if folder.has_id else COMPUTED
                # The items' vectors, for example, come out the same with and without a user who has no tags.
                self.held |= {*folder.hashes.values(), *folder.fingerprints} - self._clean

    def _search_the_rest(self) -> None:
        """Add the folders whose warnings quote an id, and those that are too damaged to tell."""
        for folder in (folder for folder in self.folders if folder not in self.holding):
            damaged = {folder.hashes.get(name) for name, table in folder.tables.items() if table.is_damaged}
            lacks_ids = folder.location.stage in _LISTING_STAGES and damaged - self._clean
            lacks_lineage = self.holding and not folder.manifest and not folder.is_published
            if any(map(self._users.are_quoted_in, _messages(folder))):
                self.holding[folder] = QUOTED
            elif lacks_ids or lacks_lineage:
                self.holding[folder] = UNREADABLE


def _files_with_users(tables: Mapping[str, TableScan]) -> Iterator[str]:
    """Yield the names of those tables of one folder that have the users by id or by index, or have their tags."""
    has_their_tags = tables.get(PROFILE_TAGS.file, TableScan()).has_id
    indexes = [table for table in tables.values() if table.is_index]
    has_their_index = any(index.has_id for index in indexes) if indexes else has_their_tags
    for name, table in tables.items():
        if table.has_id or (has_their_index and USER_IDX in table.columns) or (has_their_tags and name in _FROM_TAGS):
            yield name


def _messages(folder: Folder) -> Iterator[str]:
    # A setting such as source.where may name the user too, but the next run would only write it again.
    reports = {name: value for name, value in folder.manifest.items() if name not in ("settings", "recipe")}
    yield json.dumps(reports, indent=0)
    for file in folder.path.glob("*.json"):
        if file.name != MANIFEST or not folder.manifest:
            yield file.read_text(encoding="utf-8", errors="replace")
