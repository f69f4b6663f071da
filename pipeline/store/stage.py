"""Define a stage: named inputs and settings, and a builder function that writes files from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

from pipeline.store.artifact import Artifact
from pipeline.store.hashing import FileHashes
from pipeline.store.locks import locked

# The entries that a builder adds to its artifact's manifest.
StageReport = dict[str, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class StageOutput:
    """Refers to one file of an earlier stage by its hash, or without `file` to its whole folder by its key."""

    stage: str
    file: str = ""


class RawInput(Protocol):
    """Defines the interface of an input from outside the store."""

    def fingerprint(self, hashes: FileHashes) -> str | None:
        """Return a hash of the content, or None if it has not been fetched yet. This makes no network request."""

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the content's path, after downloading it if necessary."""


@runtime_checkable
class SharedInput(Protocol):
    """Marks a raw input that any run may replace, while it holds `lock_file`. `fetch` is called with that lock held."""

    @property
    def lock_file(self) -> Path: ...


@contextmanager
def locking_inputs(inputs: Iterable[object]) -> Iterator[None]:
    """Keep other runs from replacing those of the inputs that are shared."""
    with ExitStack() as stack:
        for lock_file in sorted({source.lock_file for source in inputs if isinstance(source, SharedInput)}):
            stack.enter_context(locked(lock_file, "the source"))
        yield


@dataclass(frozen=True)
class Stage:
    """Describes one cached step of a run.

    The builder is called as `builder(context, **settings, **options)` with a BuildContext, and returns a StageReport.
    It is given nothing else that can shape its output, so the key cannot miss something that it reads.

    Attributes:
        name: The stage's name, which is also its folder in the store.
        version: Raise this whenever the same inputs and settings start to give a different output.
        builder: The builder as "module:function", so that a cached run does not import its libraries.
        inputs: The files and folders that the builder reads, by name.
        settings: The builder's arguments that go into the key.
        options: The builder's arguments that stay out of the key, such as the device. They may change the output by
            rounding at most.
        describes: The stages whose manifests the builder reads. Their keys go into this stage's key.
        shard: A "module:function" that does one shard of the work and saves it in the stage's cache, where the builder
            then finds it. It is called as `shard(context, number, count, **settings, **options)`.
    """

    name: str
    version: int
    builder: str
    inputs: Mapping[str, StageOutput | RawInput] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    describes: tuple[str, ...] = ()
    shard: str | None = None

    @property
    def upstream(self) -> set[str]:
        """Return the names of the stages that this one depends on directly."""
        producers = {source.stage for source in self.inputs.values() if isinstance(source, StageOutput)}
        return producers | set(self.describes)


@dataclass(frozen=True)
class Workers:
    """Runs the tasks into which a builder divides its work. This class runs them here, and a subclass on a cluster.

    Attributes:
        count: How many tasks can run at once.
    """

    count: int = 1

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `function(item)` for each item in order, while holding only a few of the results."""
        return map(function, items)


@dataclass(frozen=True)
class BuildContext:
    """Holds the inputs and folders of one build of a stage.

    Attributes:
        inputs: The path of each input, by name.
        fingerprints: The hash or key of each input, by name.
        described: The artifact of each stage in `Stage.describes`.
        out: The empty folder into which the builder writes its output.
        cache: A folder for results that later builds of this stage can reuse, whatever their keys. It may not exist.
        work: A folder for checkpoints, from which a build of this key can resume after a kill. It may not exist.
        hashes: The store's hashes of files, by which a builder can find what it has cached for one.
        rows: The row count of each table written, which goes into the manifest.
        workers: What runs the builder's tasks, such as one for each partition of a table.
    """

    inputs: Mapping[str, Path]
    fingerprints: Mapping[str, str | None]
    described: Mapping[str, Artifact]
    out: Path
    cache: Path
    work: Path
    hashes: FileHashes
    rows: dict[str, int] = field(default_factory=dict)
    workers: Workers = field(default_factory=Workers)

    @property
    def scratch(self) -> Path:
        """Return a folder for temporary files, which may not exist. It lies in `out`, and so goes if a build fails."""
        return self.out / ".scratch"
