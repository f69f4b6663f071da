"""Removing what nobody needs."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.store.artifact import MANIFEST, read_manifest
from pipeline.store.inventory import files_in, list_locations, upstream_locations
from pipeline.store.latest import list_latest
from pipeline.store.location import BUILDING, CACHE, WORK, ArtifactLocation
from pipeline.store.locks import locked_if_free

MIN_RETENTION_DAYS = 7


@dataclass(frozen=True)
class GarbageCollection:
    removed: list[Path]
    # Without the files that a kept folder shares.
    bytes: int


def collect_garbage(root: Path, days: float = MIN_RETENTION_DAYS, dry_run: bool = False) -> GarbageCollection:
    """What stays, with all that is behind it: the pinned, the latest, the recently used and the hand-placed."""
    collector = _Collector(root, time.time() - days * 86_400, dry_run)
    removed = [*collector.drafts(), *collector.artifacts()]
    removed += collector.caches(gone=set(removed))
    freed = sum(size for (_, size, links), count in collector.unlinked.items() if count >= links)
    return GarbageCollection(removed, freed)


class _Collector:
    def __init__(self, root: Path, cutoff: float, dry_run: bool) -> None:
        self._root, self._cutoff, self._dry_run = root, cutoff, dry_run
        # How many names were removed of each file, by its inode, its size and the names it had at first.
        self.unlinked: Counter[tuple[int, int, int]] = Counter()
        self._links: dict[int, int] = {}

    def drafts(self) -> Iterator[Path]:
        """A draft without a lock is a killed run's. Its epochs are worth keeping for a while."""
        for path in (*self._root.glob(f"{BUILDING}/*"), *filter(self._is_old, self._root.glob(f"{WORK}/*"))):
            with locked_if_free(ArtifactLocation.named(self._root, path.name).lock_file) as is_free:
                if is_free and path.exists():
                    yield self._remove(path)

    def artifacts(self) -> Iterator[Path]:
        everything = list_locations(self._root)
        kept = {*filter(self._is_wanted, everything), *list_latest(self._root).values()}
        kept |= {
            earlier for location in kept for earlier in upstream_locations(self._root, read_manifest(location.folder))
        }
        for location in everything:
            if location in kept:
                continue
            with locked_if_free(location.lock_file) as is_free:
                # A run may have come to use it since.
                if is_free and location.folder.exists() and not self._is_wanted(location):
                    self._remove_artifact(location)
                    yield location.folder

    def caches(self, gone: set[Path]) -> list[Path]:
        """An encoder's vectors stay while any artifact was made from them, as the next day's tags will need them."""
        manifests = {
            location: read_manifest(location.folder) or {}
            for location in list_locations(self._root)
            if location.folder not in gone
        }
        in_use = {
            self._root / CACHE / location.stage / found["cache"]
            for location, found in manifests.items()
            if "cache" in found
        }
        spare = sorted(set(self._root.glob(f"{CACHE}/*/*")) - in_use)
        drafts = [draft for folder in in_use for draft in folder.rglob("*.draft")]
        return [self._remove(path) for path in (*spare, *drafts) if self._is_old(path)]

    def _is_wanted(self, location: ArtifactLocation) -> bool:
        manifest = read_manifest(location.folder)
        if not (manifest and location.provenance_file.exists()) or location.folder.is_symlink():
            return True
        listed = {location.folder / name for name in (*manifest["files"], MANIFEST)}
        return (
            location.pin_file.exists()
            or not self._is_old(location.folder)
            or not listed.issuperset(files_in(location.folder))
        )

    def _is_old(self, path: Path) -> bool:
        return path.stat().st_mtime < self._cutoff

    def _remove_artifact(self, location: ArtifactLocation) -> None:
        if self._dry_run:
            self._remove(location.folder)
            return
        # In one step, so that no one meets half a folder. After a kill, the rest is cleared as a draft.
        location.draft.parent.mkdir(exist_ok=True)
        self._remove(location.folder.replace(location.draft))
        location.provenance_file.unlink()

    def _remove(self, path: Path) -> Path:
        for status in (file.stat() for file in files_in(path)):
            self.unlinked[status.st_ino, status.st_size, self._links.setdefault(status.st_ino, status.st_nlink)] += 1
        if self._dry_run:
            return path
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
        return path
