"""Define the paths in a store that belong to one stage and key, and publish an artifact there."""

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
from pipeline.store.artifact import format_record
from pipeline.store.atomic import atomic_replace, publish, write_atomically
from pipeline.store.size_limit import explaining_size_limit

BUILDING, WORK, PROVENANCE, PINS, DAMAGED, CACHE = ".building", ".work", ".orders", ".pins", ".damaged", ".cache"
# If a build fails with less free space than this, the failure is reported as a full disk.
MIN_FREE_BYTES = 64 * 1024


@dataclass(frozen=True, order=True)
class ArtifactLocation:
    """Identifies where an artifact belongs, whether or not it exists.

    Attributes:
        root: The store's folder.
        stage: The stage's name.
        key: The hash of the stage's version, settings and inputs.
    """

    root: Path
    stage: str
    key: str

    @classmethod
    def named(cls, root: Path, name: str) -> Self:
        """Return the location that has this `name`, which is STAGE-KEY."""
        stage, _, key = name.rpartition("-")
        return cls(root, stage, key)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Return the location of a published folder."""
        return cls(folder.parents[1], folder.parent.name, folder.name)

    @property
    def name(self) -> str:
        """Return STAGE-KEY, which names the artifact's lock, pin and other side files."""
        return f"{self.stage}-{self.key}"

    @property
    def folder(self) -> Path:
        """Return the folder of the published artifact."""
        return self.root / self.stage / self.key

    @property
    def staging_folder(self) -> Path:
        """Return the folder in which the artifact is written before it is published."""
        return self.root / BUILDING / self.name

    @property
    def work_folder(self) -> Path:
        """Return the folder for checkpoints, from which a killed build resumes."""
        return self.root / WORK / self.name

    @property
    def work_inputs_file(self) -> Path:
        """Return the record of the inputs' hashes, which says whose data the checkpoints hold."""
        return self.root / WORK / f"{self.name}.json"

    @property
    def lock_file(self) -> Path:
        """Return the file that is locked while the artifact is built or removed."""
        return self.root / ".locks" / self.name

    @property
    def provenance_file(self) -> Path:
        """Return the record of the command or pull that made the artifact. One placed by hand has none."""
        return self.root / PROVENANCE / f"{self.name}.json"

    @property
    def pin_file(self) -> Path:
        """Return the file whose presence protects the artifact from garbage collection."""
        return self.root / PINS / self.name

    @contextmanager
    def building(self, provenance: Mapping[str, Any], inputs: Mapping[str, Any] | None = None) -> Iterator[Path]:
        """Yield an empty staging folder, and publish it unless the block raises.

        The caller must hold the lock, and have found no valid artifact here: an existing folder is moved aside as
        damaged.

        Args:
            provenance: The content of the provenance file.
            inputs: The hashes of the build's inputs, if it may leave checkpoints.
        """
        if self.folder.exists():
            quarantine(self.folder, self.root, ", so it is made again")
        # The staging folder is named after the key, so the next holder of the lock clears what a killed run left.
        shutil.rmtree(self.staging_folder, ignore_errors=True)
        self.staging_folder.mkdir(parents=True)
        try:
            if inputs is not None:
                with atomic_replace(self.work_inputs_file, flush=False) as record:
                    record.write_text(format_record({"inputs": inputs}), encoding="utf-8")
            with explaining_size_limit(self.staging_folder, self.work_folder, shown=self.folder):
                yield self.staging_folder
            write_atomically(self.provenance_file, format_record(provenance))
            publish(self.staging_folder, self.folder)
            shutil.rmtree(self.work_folder, ignore_errors=True)
        except Exception as error:
            # Each library reports a full disk in its own way, and some blame the file that they were reading.
            is_disk_error = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            if is_disk_error or shutil.disk_usage(self.root).free < MIN_FREE_BYTES:
                raise RecmillError(
                    f"{self.stage}: the disk of {self.root} is full. What was finished is kept.\n"
                    "Free some space, perhaps with recmill gc, and run again."
                ) from None
            raise
        finally:
            shutil.rmtree(self.staging_folder, ignore_errors=True)
            if not self.work_folder.exists():
                self.work_inputs_file.unlink(missing_ok=True)


def store_of(folder: Path) -> Path | None:
    """Return the store that built or pulled an artifact's folder, or None if the folder is a copy."""
    folder = folder.resolve()
    is_stored = len(folder.parents) > 1 and ArtifactLocation.of(folder).provenance_file.exists()
    return folder.parents[1] if is_stored else None


def mark_used(folder: Path) -> None:
    """Set a folder's modification time, which gc reads as its last use. An absent or read-only one is skipped."""
    with suppress(OSError):
        os.utime(folder)


def quarantine(path: Path, root: Path, consequence: str = "") -> None:
    """Move a damaged file or folder into the store's .damaged folder, and log a warning."""
    destination = root / DAMAGED / f"{path.parent.name}-{uuid.uuid4().hex[:8]}"
    destination.mkdir(parents=True)
    shutil.move(path, destination)
    log.warning("%s is damaged%s. Moved it to %s.", path, consequence, destination)
