"""Finding the users in the cache of parsed partitions, and in the caches of vectors."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from flows.forgetting.findings import Findings
from flows.forgetting.lineage import FINISHED_FOLDERS, Folder, Lineage, TableScan
from flows.forgetting.user_ids import UserIds
from pipeline.config.schema import (
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
    PROFILE_TAGS,
    RAW_TAGS,
    TAG,
    TAG_VECTORS,
    USER_ID,
    USER_IDX,
    USERS,
    VECTOR,
)
from pipeline.inspection.tables import read_table
from pipeline.stages.embeddings.vector_cache import keep_rows, read_vectors
from pipeline.stages.item_texts.stage import ITEM_TEXTS_STAGE
from pipeline.store.artifact import Artifact
from pipeline.store.location import CACHE, DAMAGED

# This many of a vector's numbers tell it from any other.
_COMPARED = 16
# A profile's vector is the cached one multiplied and divided by its number of tags, which rounds it.
_TOLERANCE = 1e-6
_UNREADABLE = "is a cache entry that cannot be read, and may have their data"
_READ_ERRORS = (pa.ArrowException, OSError, ValueError, KeyError)


def find_parsed_partitions(
    root: Path, lineage: Lineage, selected: Collection[Folder], users: UserIds, findings: Findings
) -> None:
    """Add the entries of the read stage's cache that have the users' rows, except those of other recipes alone."""

    def entries_of(folders: Iterable[Folder]) -> set[str]:
        return {name for folder in folders for name in folder.manifest.get("cache_entries", ())}

    of_others = entries_of(lineage.holding.keys() - set(selected)) - entries_of(selected)
    for entry in sorted(root.glob(f"{CACHE}/read/*")):
        try:
            if entry.name not in of_others and any(_has_users(file, users) for file in entry.iterdir()):
                findings.remove_later(entry, "is a parsed partition with their rows")
        except _READ_ERRORS:
            findings.remove_later(entry, _UNREADABLE)


def _has_users(file: Path, users: UserIds) -> bool:
    with pa.OSFile(str(file)) as source:
        table = pa.ipc.open_file(source)
        # The file's metadata has an example of the rows that were skipped, whose cells may be in the wrong columns.
        if any(users.are_among_quotes(text.decode()) for text in (table.schema.metadata or {}).values()):
            return True
        return USER_ID in table.schema.names and any(map(users.are_in, table.read_all()[USER_ID].chunks))


def find_damaged_files(root: Path, findings: Findings) -> None:
    """Add the single files that `verify --repair` has set aside."""
    for file in sorted(path for path in root.glob(f"{DAMAGED}/*/*") if path.is_file()):
        if file.suffix == ".arrow":
            findings.remove_later(file.parent, _UNREADABLE)
        else:
            findings.not_reached[str(file)] = "is a download that was damaged or overwritten, and was not checked"


def find_vectors(
    root: Path, lineage: Lineage, selected: Collection[Folder], users: UserIds, findings: Findings
) -> None:
    """Add the cached vectors of the users' tags and profiles, and of the items that they tagged.

    The cache knows a text only by the hash of its tokens, and may have profiles of datasets that are long gone. So
    the vectors that stay are those that a dataset shows to be someone else's. Any other is encoded again when needed.
    """
    tag_tables = (folder.tables.get(table.file) for folder in selected for table in (RAW_TAGS, PROFILE_TAGS))
    if not any(table and table.has_id for table in tag_tables):
        return
    has_tags_in_texts = any(folder.location.stage == ITEM_TEXTS_STAGE for folder in selected)
    for encoder in ("bert", "text") if has_tags_in_texts else ("bert",):
        for digests in sorted(root.glob(f"{CACHE}/{encoder}/*/texts-*")):
            findings.remove_later(digests, "has the hashes of texts with their tags")
        files = sorted(root.glob(f"{CACHE}/{encoder}/*/v*/*"))
        of_others = _VectorSet(list(_vectors_of_others(lineage, selected, users, encoder)) if files else [])
        for file in files:
            try:
                is_kept = of_others.contains(read_vectors(file))
            except _READ_ERRORS:
                findings.remove_later(file, _UNREADABLE)
                continue
            if not is_kept.all():
                why = f"loses the vectors that may come from their tags, {(~is_kept).sum():,} of {len(is_kept):,}"
                findings.remove_later(file, why, partial(keep_rows, file, is_kept))


def _vectors_of_others(
    lineage: Lineage, selected: Collection[Folder], users: UserIds, encoder: str
) -> Iterator[NDArray[np.float32]]:
    """Yield the starts of the vectors of tags, users and items to which the users have contributed nothing."""
    for folder in lineage.folders:
        if not (folder.is_published and folder.location.stage in FINISHED_FOLDERS):
            continue
        dataset, theirs = Artifact(folder.path, folder.manifest), dict[str, pl.Series]()
        if any(table.is_damaged for table in folder.tables.values()):
            continue
        if folder in selected and folder.tables.get(PROFILE_TAGS.file, TableScan()).has_id:
            tags, is_theirs = read_table(dataset, PROFILE_TAGS.file), pl.col(USER_ID).is_in(users.ids).fill_null(False)
            own = tags.filter(is_theirs)
            theirs = {
                TAG: own.join(tags.filter(~is_theirs), on=TAG, how="anti")[TAG],
                USER_IDX: read_table(dataset, USERS.table.file).filter(is_theirs)[USER_IDX],
                ITEM_IDX: read_table(dataset, ITEMS.table.file).join(own, on=ITEM_ID, how="semi")[ITEM_IDX],
            }
        for table in filter(None, (TAG_VECTORS.get(encoder), USERS.vectors(encoder), ITEMS.vectors(encoder))):
            if table.file in folder.tables:
                rows, key = read_table(dataset, table.file), table.columns[0]
                rows = rows.filter(~pl.col(key).is_in(theirs[key].implode())) if theirs else rows
                yield _starts(rows[VECTOR].to_numpy())


def _starts(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the (vectors, _COMPARED) first numbers of vectors of any dimension, scaled to at most 1."""
    starts = np.zeros((len(vectors), _COMPARED), np.float32)
    starts[:, : vectors.shape[1]] = vectors[:, :_COMPARED]
    scaled: NDArray[np.float32] = starts / np.maximum(np.abs(starts).max(axis=1, keepdims=True), 1)
    return scaled


class _VectorSet:
    """Tells whether a vector is one of many, within rounding."""

    def __init__(self, starts: list[NDArray[np.float32]]) -> None:
        from scipy.spatial import KDTree

        # Each night's dataset repeats nearly all vectors, and a tree of many equal points is slow.
        self._tree = KDTree(np.unique(np.concatenate([np.empty((0, _COMPARED)), *starts]), axis=0))

    def contains(self, vectors: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Return for each of the (vectors, dimension) `vectors` whether the set has it."""
        distances, _ = self._tree.query(_starts(vectors), p=np.inf, distance_upper_bound=_TOLERANCE)
        found: NDArray[np.bool_] = np.isfinite(distances)
        return found
