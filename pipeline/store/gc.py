"""Remove the artifacts, caches and unfinished builds that are no longer needed."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.store.artifact import MANIFEST, read_manifest
from pipeline.store.hashing import HASHES, FileHashes
from pipeline.store.inventory import files_in, list_locations, upstream_locations
from pipeline.store.latest import earlier_artifacts, list_latest
from pipeline.store.location import BUILDING, CACHE, WORK, ArtifactLocation
from pipeline.store.locks import locked_if_free

MIN_RETENTION_DAYS = 7
# However old they are, this many of the models that a name pointed to before are kept, to roll back to.
EARLIER_MODELS_KEPT = 3


@dataclass(frozen=True)
class GarbageCollection:
    """Holds the result of a garbage collection.

    Attributes:
        removed: The files and folders that were removed, or that a dry run would remove.
        bytes: The space freed. A file that a kept folder also links to does not count.
    """

    removed: list[Path]
    bytes: int


def collect_garbage(root: Path, days: float = MIN_RETENTION_DAYS, dry_run: bool = False) -> GarbageCollection:
    """Remove all but the pinned, latest, recently used and manually placed artifacts, earlier models and their inputs.

    Args:
        root: The store's folder.
        days: Anything that was used within this many days is kept.
        dry_run: Whether only to report what would be removed.
    """
    collector = _Collector(root, time.time() - days * 86_400, dry_run)
    removed = [*collector.remove_unfinished(), *collector.remove_artifacts()]
    removed += collector.remove_caches(removed=set(removed))
    freed = sum(size for (_, size, links), count in collector.unlinked.items() if count >= links)
    return GarbageCollection(removed, freed)


def is_changed_by_hand(location: ArtifactLocation) -> bool:
    """Return whether someone has placed or linked a folder in the store, or has added a file to it."""
    if not location.provenance_file.exists() or location.folder.is_symlink():
        return True
    manifest = read_manifest(location.folder)
    listed = {location.folder / name for name in (*manifest["files"], MANIFEST)} if manifest else None
    return listed is not None and not listed.issuperset(files_in(location.folder))


def remove_artifact(location: ArtifactLocation) -> None:
    """Delete an artifact and the store's records of it. The caller holds its lock."""
    hashes = FileHashes(location.root / HASHES)
    for file in files_in(location.folder):
        hashes.forget(file)
    # Renaming first means that no reader sees half a folder. After a kill, the rest is an unfinished build.
    location.staging_folder.parent.mkdir(exist_ok=True)
    shutil.rmtree(location.folder.replace(location.staging_folder))
    location.provenance_file.unlink()


class _Collector:
    """Carries out one garbage collection, and counts the space that it frees."""

    def __init__(self, root: Path, cutoff: float, dry_run: bool) -> None:
        self._root, self._cutoff, self._dry_run = root, cutoff, dry_run
        # Counts the hard links removed from each file, keyed by (inode, size, original number of links).
        self.unlinked: Counter[tuple[int, int, int]] = Counter()
        self._links: dict[int, int] = {}

    def remove_unfinished(self) -> Iterator[Path]:
        """Remove what killed runs left: their staging folders, and their checkpoints once these are old."""
        for path in (*self._root.glob(f"{BUILDING}/*"), *filter(self._is_old, self._root.glob(f"{WORK}/*"))):
            with locked_if_free(ArtifactLocation.named(self._root, path.name).lock_file) as is_free:
                if is_free and path.exists():
                    yield self._remove(path)

    def remove_artifacts(self) -> Iterator[Path]:
        """Remove the artifacts that are neither kept nor upstream of one that is."""
        locations = list_locations(self._root)
        names = list_latest(self._root)
        kept = {*filter(self._must_keep, locations), *names.values()}
        for name in (name for name in names if name.model):
            kept.update(earlier_artifacts(self._root, name)[:EARLIER_MODELS_KEPT])
        kept |= {
            upstream for location in kept for upstream in upstream_locations(self._root, read_manifest(location.folder))
        }
        for location in locations:
            if location in kept:
                continue
            with locked_if_free(location.lock_file) as is_free:
                # A run may have started to use it since the check above.
                if is_free and location.folder.exists() and not self._must_keep(location):
                    self._remove_artifact(location)
                    yield location.folder

    def remove_caches(self, removed: set[Path]) -> list[Path]:
        """Remove the old caches that no remaining artifact was built from. Later builds need the others."""
        manifests = {
            location: read_manifest(location.folder) or {}
            for location in list_locations(self._root)
            if location.folder not in removed
        }
        in_use = {
            self._root / CACHE / location.stage / name
            for location, manifest in manifests.items()
            for name in ([manifest["cache"]] if "cache" in manifest else manifest.get("cache_entries", ()))
        }
        unused = sorted(set(self._root.glob(f"{CACHE}/*/*")) - in_use)
        temporary_files = [file for folder in in_use for name in ("*.draft", ".*") for file in folder.rglob(name)]
        return [self._remove(path) for path in (*unused, *temporary_files) if self._is_old(path)]

    def _must_keep(self, location: ArtifactLocation) -> bool:
        """Return whether the artifact is pinned, recently used, or placed or added to by hand."""
        if not read_manifest(location.folder) or is_changed_by_hand(location):
            return True
        return location.pin_file.exists() or not self._is_old(location.folder)

    def _is_old(self, path: Path) -> bool:
        return path.stat().st_mtime < self._cutoff

    def _remove_artifact(self, location: ArtifactLocation) -> None:
        self._count(location.folder)
        if not self._dry_run:
            remove_artifact(location)

    def _count(self, path: Path) -> None:
        for status in (file.stat() for file in files_in(path)):
            original_links = self._links.setdefault(status.st_ino, status.st_nlink)
            self.unlinked[status.st_ino, status.st_size, original_links] += 1

    def _remove(self, path: Path) -> Path:
        self._count(path)
        if self._dry_run:
            return path
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
        return path
