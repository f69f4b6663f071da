"""A folder or S3 prefix through which stores share artifacts. It is laid out like a store."""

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
from pipeline.store.artifact import MANIFEST, Artifact, lists_its_files, open_artifact, parse_record, record_text
from pipeline.store.hashing import hash_file
from pipeline.store.latest import LatestName, LatestPointer, parse_pointer
from pipeline.store.location import ArtifactLocation, mark_used
from pipeline.store.locks import locked

CHUNK_BYTES = 8 << 20


class RemoteStore:
    def __init__(self, address: str) -> None:
        is_folder = "://" not in address
        self._address = str(Path(address).expanduser().absolute()) if is_folder else address
        self.name = self._address if is_folder else without_secrets(address)
        try:
            self._files, self._root = (fs.LocalFileSystem(), self.name) if is_folder else _file_system(address)
        except (pa.ArrowException, OSError):
            raise RecmillError(
                f"{self.name} cannot be opened.\nGive a folder, or s3://BUCKET/PREFIX. For a server other than "
                "Amazon's, set AWS_ENDPOINT_URL."
            ) from None

    def push(self, artifact: Artifact) -> bool:
        """Whether it had to be sent. Each file is read back, and only then does the manifest make the folder count."""
        place = f"{artifact.manifest['stage']}/{artifact.key}"
        listed = artifact.manifest["files"]
        with self._errors():
            if (there := self._manifest(place)) and self._is_whole(place, there):
                return False
            for name in listed:
                if hash_file(artifact.path / name) != artifact.hash_of(name):
                    raise RecmillError(f"{artifact.path / name} is damaged.\nRun recmill verify --repair first.")
            if there:
                self._files.delete_file(self._path(f"{place}/{MANIFEST}"))
            log.info("%s: sending %d files to %s", place, len(listed), self.name)
            for name in listed:
                with (artifact.path / name).open("rb") as source, self._writing(f"{place}/{name}") as target:
                    _copy(source, target, name)
            if not self._is_whole(place, artifact.manifest):
                raise RecmillError(f"{self.name}/{place} did not arrive as it was sent.\nPush it again.")
            self._replace(f"{place}/{MANIFEST}", (artifact.path / MANIFEST).read_bytes())
        return True

    def pull(self, location: ArtifactLocation) -> Artifact:
        place = f"{location.stage}/{location.key}"
        with locked(location.lock_file, place):
            if artifact := open_artifact(location.folder):
                mark_used(location.folder)
                return artifact
            if not (manifest := self._manifest(place)):
                raise RecmillError(f"{self.name} has no whole {place}.\nPush it there first.")
            log.info("%s: fetching %d files from %s", place, len(manifest["files"]), self.name)
            provenance = {} if has_secrets(self._address) else {"pulled_from": self._address}
            with self._errors(), location.drafting(provenance) as draft:
                for name, file in manifest["files"].items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    with (draft / name).open("wb") as target:
                        if self._digest(f"{place}/{name}", target) != file["sha256"]:
                            raise RecmillError(f"{self.name}/{place}/{name} is missing or damaged.\nPush it again.")
                (draft / MANIFEST).write_text(record_text(manifest), encoding="utf-8")
        return Artifact(location.folder, manifest)

    def latest(self, name: LatestName) -> LatestPointer | None:
        return parse_pointer(self._record(name.file))

    def move_latest(self, name: LatestName, artifact: Artifact) -> None:
        with self._errors():
            self._replace(name.file, record_text({"stage": artifact.manifest["stage"], "key": artifact.key}).encode())

    def has(self, stage: str, key: str) -> bool:
        return self._manifest(f"{stage}/{key}") is not None

    def _manifest(self, place: str) -> dict[str, Any] | None:
        manifest = self._record(f"{place}/{MANIFEST}") or {}
        is_its_own = f"{manifest.get('stage')}/{manifest.get('key')}" == place
        return manifest if is_its_own and lists_its_files(manifest) else None

    def _is_whole(self, place: str, manifest: Any) -> bool:
        return all(self._digest(f"{place}/{name}") == file["sha256"] for name, file in manifest["files"].items())

    def _record(self, name: str) -> dict[str, Any] | None:
        with self._errors(), self._reading(name) as source:
            return parse_record(source.read(), f"{self.name}/{name}") if source else None

    def _digest(self, name: str, target: IO[bytes] | None = None) -> str | None:
        with self._reading(name) as source:
            return _copy(source, target, name) if source else None

    def _replace(self, name: str, content: bytes) -> None:
        # An object appears whole by itself, and a file only through a rename.
        draft = name if self._files.type_name == "s3" else f"{name}.{uuid.uuid4().hex}"
        with self._writing(draft) as target:
            target.write(content)
        if draft != name:
            self._files.move(self._path(draft), self._path(name))

    def _reading(self, name: str) -> Any:
        try:
            return self._files.open_input_stream(self._path(name), compression=None)
        except FileNotFoundError:
            return nullcontext()

    def _writing(self, name: str) -> Any:
        if self._files.type_name != "s3":
            self._files.create_dir(self._path(name).rpartition("/")[0])
        return self._files.open_output_stream(self._path(name), compression=None)

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise RecmillError(
                f"{self.name}: {error}\nCheck the address, your access and the free space, then run again."
            ) from None


def _file_system(address: str) -> tuple[fs.FileSystem, str]:
    # Without being told of another server, pyarrow would ask Amazon for the bucket's region.
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and address.startswith("s3://") and not has_secrets(address):
        return fs.S3FileSystem(endpoint_override=endpoint), address.removeprefix("s3://")
    files, root = fs.FileSystem.from_uri(address)
    return files, root


def _copy(source: IO[bytes], target: IO[bytes] | None, label: str) -> str:
    """The SHA-256 of what went through."""
    digest, progress = hashlib.sha256(), Progress(label, None, "bytes")
    while chunk := source.read(CHUNK_BYTES):
        digest.update(chunk)
        if target:
            target.write(chunk)
        progress.advance(len(chunk))
    return digest.hexdigest()
