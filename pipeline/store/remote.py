"""Push artifacts to, and pull them from, a folder or S3 prefix that several stores share."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from pipeline.errors import RecmillError
from pipeline.progress import Progress, log
from pipeline.sources.catalog import has_secrets, without_secrets
from pipeline.store.artifact import (
    MANIFEST,
    Artifact,
    format_record,
    has_valid_file_list,
    matches_checksum,
    parse_record,
)
from pipeline.store.hashing import HASHES, FileHashes
from pipeline.store.integrity import damage_error, open_intact, require_intact
from pipeline.store.latest import LatestName, LatestPointer, parse_pointer
from pipeline.store.location import ArtifactLocation, mark_used
from pipeline.store.locks import locked
from pipeline.store.size_limit import FileTooLargeError, explaining_size_limit

CHUNK_BYTES = 8 << 20


class RemoteStore:
    """Gives access to shared storage that is laid out like a store.

    Args:
        address: A folder, or a URI such as s3://BUCKET/PREFIX.
    """

    def __init__(self, address: str) -> None:
        is_folder = "://" not in address
        self._address = str(Path(address).expanduser().absolute()) if is_folder else address
        self.name = self._address if is_folder else without_secrets(address)
        try:
            self._file_system, self._root = (
                (fs.LocalFileSystem(), self.name) if is_folder else open_file_system(address)
            )
        except (pa.ArrowException, OSError):
            raise RecmillError(
                f"{self.name} cannot be opened.\nGive a folder, or s3://BUCKET/PREFIX. For a server other than "
                "Amazon's, set AWS_ENDPOINT_URL."
            ) from None

    def address_of(self, artifact: Artifact) -> str:
        """Return where an artifact is pushed to, without any secret."""
        return f"{self.name.rstrip('/')}/{artifact.manifest['stage']}/{artifact.key}"

    def push(self, artifact: Artifact, hashes: FileHashes) -> bool:
        """Upload an artifact unless an intact copy is already there, and return whether it was uploaded.

        The manifest goes last, after every file has been read back, so nobody can pull an incomplete artifact.

        Args:
            artifact: What to upload.
            hashes: The hashes with which its files are checked first.
        """
        prefix = f"{artifact.manifest['stage']}/{artifact.key}"
        files = artifact.manifest["files"]
        with self._explain_errors():
            if (remote_manifest := self._read_manifest(prefix)) and self._is_intact(prefix, remote_manifest):
                return False
            require_intact(artifact, hashes)
            if not matches_checksum(artifact.manifest):
                raise damage_error(artifact, artifact.path / MANIFEST)
            if remote_manifest:
                self._file_system.delete_file(self._path(f"{prefix}/{MANIFEST}"))
            log.info("%s: sending %d files to %s", prefix, len(files), self.name)
            for name in files:
                with (
                    explaining_size_limit(Path(self._path(f"{prefix}/{name}"))),
                    (artifact.path / name).open("rb") as source,
                    self._open_output(f"{prefix}/{name}") as target,
                ):
                    _copy(source, target, name)
            if not self._is_intact(prefix, artifact.manifest):
                raise RecmillError(f"{self.name}/{prefix} did not arrive as it was sent.\nPush it again.")
            self._write_atomically(f"{prefix}/{MANIFEST}", (artifact.path / MANIFEST).read_bytes())
        return True

    def pull(self, location: ArtifactLocation) -> Artifact:
        """Download and verify the artifact for a local location, unless it is already there, and return it."""
        prefix = f"{location.stage}/{location.key}"
        with locked(location.lock_file, prefix):
            if artifact := open_intact(location.folder, FileHashes(location.root / HASHES, rereads=True)):
                mark_used(location.folder)
                return artifact
            if not (manifest := self._read_manifest(prefix)):
                raise RecmillError(f"{self.name} has no whole {prefix}.\nPush it there first.")
            log.info("%s: fetching %d files from %s", prefix, len(manifest["files"]), self.name)
            provenance = {} if has_secrets(self._address) else {"pulled_from": self._address}
            with self._explain_errors(), location.building(provenance) as folder:
                for name, file in manifest["files"].items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / name).open("wb") as target:
                        if self._hash_file(f"{prefix}/{name}", target) != file["sha256"]:
                            raise RecmillError(f"{self.name}/{prefix}/{name} is missing or damaged.\nPush it again.")
                (folder / MANIFEST).write_text(format_record(manifest), encoding="utf-8")
        return Artifact(location.folder, manifest)

    def latest(self, name: LatestName) -> LatestPointer | None:
        """Return the remote pointer with this name, or None if it is not set."""
        return parse_pointer(self._read_record(name.file))

    def move_latest(self, name: LatestName, artifact: Artifact) -> None:
        """Point a remote name at an artifact."""
        with self._explain_errors():
            self._write_atomically(
                name.file, format_record({"stage": artifact.manifest["stage"], "key": artifact.key}).encode()
            )

    def has(self, stage: str, key: str) -> bool:
        """Return whether the remote store has a valid manifest for this stage and key."""
        return self._read_manifest(f"{stage}/{key}") is not None

    def _read_manifest(self, prefix: str) -> dict[str, Any] | None:
        manifest = self._read_record(f"{prefix}/{MANIFEST}") or {}
        is_its_own = f"{manifest.get('stage')}/{manifest.get('key')}" == prefix
        return manifest if is_its_own and has_valid_file_list(manifest) and matches_checksum(manifest) else None

    def _is_intact(self, prefix: str, manifest: Any) -> bool:
        return all(self._hash_file(f"{prefix}/{name}") == file["sha256"] for name, file in manifest["files"].items())

    def _read_record(self, name: str) -> dict[str, Any] | None:
        with self._explain_errors(), self._open_input(name) as source:
            return parse_record(source.read(), f"{self.name}/{name}") if source else None

    def _hash_file(self, name: str, target: IO[bytes] | None = None) -> str | None:
        """Return a remote file's SHA-256, or None if it is absent. With `target`, also copy the file there."""
        with self._open_input(name) as source:
            return _copy(source, target, name) if source else None

    def _write_atomically(self, name: str, content: bytes) -> None:
        # S3 writes an object atomically, but a file system needs a rename.
        temporary = name if self._file_system.type_name == "s3" else f"{name}.{uuid.uuid4().hex}"
        with self._open_output(temporary) as target:
            target.write(content)
        if temporary != name:
            self._file_system.move(self._path(temporary), self._path(name))

    def _open_input(self, name: str) -> Any:
        """Return a context manager for the file's stream, which gives None if the file is absent."""
        try:
            return self._file_system.open_input_stream(self._path(name), compression=None)
        except FileNotFoundError:
            return nullcontext()

    def _open_output(self, name: str) -> Any:
        if self._file_system.type_name != "s3":
            self._file_system.create_dir(self._path(name).rpartition("/")[0])
        return self._file_system.open_output_stream(self._path(name), compression=None)

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except FileTooLargeError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise RecmillError(
                f"{self.name}: {error}\nCheck the address, your access and the free space, then run again."
            ) from None


def open_file_system(address: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of a URI, and the URI's path in it."""
    # Unless it is given the endpoint, pyarrow would ask Amazon for the bucket's region.
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and address.startswith("s3://") and not has_secrets(address):
        return fs.S3FileSystem(endpoint_override=endpoint), address.removeprefix("s3://")
    files, root = fs.FileSystem.from_uri(address)
    return files, root


def _copy(source: IO[bytes], target: IO[bytes] | None, label: str) -> str:
    """Read `source` to its end, copying it to `target` if there is one, and return its SHA-256."""
    digest, progress = hashlib.sha256(), Progress(label, None, "bytes")
    while chunk := source.read(CHUNK_BYTES):
        digest.update(chunk)
        if target:
            target.write(chunk)
        progress.advance(len(chunk))
    return digest.hexdigest()
