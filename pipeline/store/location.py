"""The places in a store that belong to one stage and key."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.artifact import record_text
from pipeline.store.atomic import publish, write_atomically

BUILDING, WORK, PROVENANCE, PINS, DAMAGED, CACHE = ".building", ".work", ".orders", ".pins", ".damaged", ".cache"
# With less room than this, a failure is put down to the disk.
FULL_BYTES = 64 * 1024


@dataclass(frozen=True, order=True)
class ArtifactLocation:
    root: Path
    stage: str
    key: str

    @classmethod
    def named(cls, root: Path, name: str) -> Self:
        stage, _, key = name.rpartition("-")
        return cls(root, stage, key)

    @classmethod
    def of(cls, folder: Path) -> Self:
        return cls(folder.parents[1], folder.parent.name, folder.name)

    @property
    def name(self) -> str:
        return f"{self.stage}-{self.key}"

    @property
    def folder(self) -> Path:
        return self.root / self.stage / self.key

    @property
    def draft(self) -> Path:
        return self.root / BUILDING / self.name

    @property
    def work(self) -> Path:
        return self.root / WORK / self.name

    @property
    def lock_file(self) -> Path:
        return self.root / ".locks" / self.name

    @property
    def provenance_file(self) -> Path:
        """What was asked for when it was built or pulled. A folder without one was placed by hand."""
        return self.root / PROVENANCE / f"{self.name}.json"

    @property
    def pin_file(self) -> Path:
        return self.root / PINS / self.name

    @contextmanager
    def drafting(self, provenance: Mapping[str, Any]) -> Iterator[Path]:
        """An empty folder, which is published if the block ends well. The caller holds the lock."""
        if self.folder.exists():
            move_aside(self.folder, self.root)
        # Named by the key, so the next holder of the lock clears what a killed run left.
        shutil.rmtree(self.draft, ignore_errors=True)
        self.draft.mkdir(parents=True)
        try:
            yield self.draft
            write_atomically(self.provenance_file, record_text(provenance))
            publish(self.draft, self.folder)
            shutil.rmtree(self.work, ignore_errors=True)
        except Exception as error:
            # Each library reports it in a way of its own, some as a fault of the file that they were reading.
            is_told = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            if is_told or shutil.disk_usage(self.root).free < FULL_BYTES:
                raise RecmillError(
                    f"{self.stage}: the disk of {self.root} is full. What was finished is kept.\n"
                    "Make room, perhaps with recmill gc, and run again."
                ) from None
            raise
        finally:
            shutil.rmtree(self.draft, ignore_errors=True)


def mark_used(folder: Path) -> None:
    """A folder's modification time is when it was last used. One that is absent or read-only is left alone."""
    with suppress(OSError):
        os.utime(folder)


def move_aside(path: Path, root: Path) -> None:
    aside = root / DAMAGED / f"{path.parent.name}-{uuid.uuid4().hex[:8]}"
    aside.mkdir(parents=True)
    shutil.move(path, aside)
    log.warning("%s is damaged. Moved it to %s.", path, aside)
