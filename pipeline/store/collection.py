"""Removing what nobody needs."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.store.artifact import MANIFEST, read_manifest
from pipeline.store.inventory import behind, files_in, slots
from pipeline.store.latest import all_latest
from pipeline.store.locks import locked_if_free
from pipeline.store.slot import BUILDING, CACHE, WORK, Slot

LEAST_DAYS = 7


@dataclass(frozen=True)
class Collected:
    removed: list[Path]
    # Without the files that a kept folder shares.
    bytes: int


def collect(root: Path, days: float = LEAST_DAYS, dry_run: bool = False) -> Collected:
    """What stays, with all that is behind it: the pinned, the latest, the recently used and the hand-placed."""
    collector = _Collector(root, time.time() - days * 86_400, dry_run)
    removed = [*collector.drafts(), *collector.artifacts()]
    removed += collector.caches(gone=set(removed))
    freed = sum(size for (_, size, links), count in collector.unlinked.items() if count >= links)
    return Collected(removed, freed)


class _Collector:
    def __init__(self, root: Path, cutoff: float, dry_run: bool) -> None:
        self._root, self._cutoff, self._dry_run = root, cutoff, dry_run
        # How many names were removed of each file, by its inode, its size and the names it had at first.
        self.unlinked: Counter[tuple[int, int, int]] = Counter()
        self._links: dict[int, int] = {}

    def drafts(self) -> Iterator[Path]:
        """A draft without a lock is a killed run's. Its epochs are worth keeping for a while."""
        for path in (*self._root.glob(f"{BUILDING}/*"), *filter(self._is_old, self._root.glob(f"{WORK}/*"))):
            with locked_if_free(Slot.named(self._root, path.name).lock_file) as is_free:
                if is_free and path.exists():
                    yield self._remove(path)

    def artifacts(self) -> Iterator[Path]:
        everything = slots(self._root)
        kept = {*filter(self._is_wanted, everything), *all_latest(self._root).values()}
        kept |= {earlier for slot in kept for earlier in behind(self._root, read_manifest(slot.folder))}
        for slot in everything:
            if slot in kept:
                continue
            with locked_if_free(slot.lock_file) as is_free:
                # A run may have come to use it since.
                if is_free and slot.folder.exists() and not self._is_wanted(slot):
                    self._remove_artifact(slot)
                    yield slot.folder

    def caches(self, gone: set[Path]) -> list[Path]:
        """An encoder's vectors stay while any artifact was made from them, as the next day's tags will need them."""
        manifests = {slot: read_manifest(slot.folder) or {} for slot in slots(self._root) if slot.folder not in gone}
        in_use = {
            self._root / CACHE / slot.stage / found["cache"] for slot, found in manifests.items() if "cache" in found
        }
        spare = sorted(set(self._root.glob(f"{CACHE}/*/*")) - in_use)
        drafts = [draft for folder in in_use for draft in folder.rglob("*.draft")]
        return [self._remove(path) for path in (*spare, *drafts) if self._is_old(path)]

    def _is_wanted(self, slot: Slot) -> bool:
        manifest = read_manifest(slot.folder)
        if not (manifest and slot.order_file.exists()) or slot.folder.is_symlink():
            return True
        listed = {slot.folder / name for name in (*manifest["files"], MANIFEST)}
        return slot.pin_file.exists() or not self._is_old(slot.folder) or not listed.issuperset(files_in(slot.folder))

    def _is_old(self, path: Path) -> bool:
        return path.stat().st_mtime < self._cutoff

    def _remove_artifact(self, slot: Slot) -> None:
        if self._dry_run:
            self._remove(slot.folder)
            return
        # In one step, so that no one meets half a folder. After a kill, the rest is cleared as a draft.
        slot.draft.parent.mkdir(exist_ok=True)
        self._remove(slot.folder.replace(slot.draft))
        slot.order_file.unlink()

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
