"""What a stage is: named inputs and settings, and a function that writes files from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pipeline.store.artifact import Artifact
from pipeline.store.hashing import FileHashes

StageReport = dict[str, Any]


@dataclass(frozen=True)
class StageOutput:
    """One file of an earlier stage, identified by its hash, or that stage's whole folder, identified by its key."""

    stage: str
    file: str = ""


class RawInput(Protocol):
    """An input from outside the store."""

    def fingerprint(self, hashes: FileHashes) -> str | None:
        """What identifies the content, or None if it has yet to be fetched. Makes no request."""

    def fetch(self, hashes: FileHashes) -> Path:
        """Where the content is, after downloading it if need be."""


@dataclass(frozen=True)
class Stage:
    """A step of a run. Its builder is called as `builder(job, **settings, **options)`.

    The builder is given nothing else that can shape its output, so the key cannot miss something that it reads.
    """

    name: str
    # Raise it whenever the same inputs and settings come to give another output.
    version: int
    # "module:function", so that a cached run does not import the builder's libraries.
    builder: str
    inputs: Mapping[str, StageOutput | RawInput] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    # Arguments that change the output by rounding at most, such as the device. Not in the key.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Stages whose manifests the builder reads. Their keys go into this one's.
    describes: tuple[str, ...] = ()
    # "module:function", called like the builder but with a share's number and the number of shares after the job.
    # It does that share of the work into the job's cache, where the builder then finds it.
    shard: str | None = None

    @property
    def upstream(self) -> set[str]:
        producers = {source.stage for source in self.inputs.values() if isinstance(source, StageOutput)}
        return producers | set(self.describes)


@dataclass(frozen=True)
class BuildContext:
    """One build of a stage."""

    inputs: Mapping[str, Path]
    # What identifies each input's content.
    fingerprints: Mapping[str, str | None]
    described: Mapping[str, Artifact]
    out: Path
    # For work that later builds of this stage can use again, whatever their keys. It may be empty or absent.
    cache: Path
    # For work that a build of this key can carry on from after a kill. It may be empty or absent.
    work: Path
    # The row count of each table written, for the manifest.
    rows: dict[str, int] = field(default_factory=dict)
