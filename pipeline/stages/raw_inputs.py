"""Locate a recipe's raw inputs. Every path that the recipe names is checked here, before any work starts."""

from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from pipeline.config.recipe import Recipe, to_valid_name
from pipeline.errors import RecmillError
from pipeline.sources.catalog import (
    CUSTOM,
    GOOGLE_NEWS_VECTORS,
    IMDB_AKAS,
    IMDB_DATABASE,
    IMDB_FILES,
    INTERACTION_ROWS,
    RELEASES,
    SYNTHETIC,
    SYNTHETIC_ARCHIVE,
    TAG_ROWS,
    Remote,
    without_secrets,
)
from pipeline.sources.databases.address import is_sqlite_file
from pipeline.sources.download.remote_file import RemoteFile
from pipeline.sources.snapshots.folder import SnapshotFolder
from pipeline.sources.snapshots.snapshot import SourceParts, divide_source
from pipeline.sources.tables.archive import Archive
from pipeline.sources.tables.discovery import (
    OutsideTable,
    SourceFolder,
    TablePaths,
    find_files,
    find_outside,
    paths_outside_source,
)
from pipeline.sources.tables.suffixes import TABLE_SUFFIXES, WORKBOOK, suffix_of
from pipeline.stages.embeddings.encoder_source import HubEncoder, encoder_folder
from pipeline.stages.embeddings.stage import GOOGLE_NEWS, TRAIN_VECTORS
from pipeline.stages.generate.stage import GENERATE
from pipeline.stages.inputs import Inputs
from pipeline.stages.read.stage import SOURCE, table_input
from pipeline.store.hashing import hash_value
from pipeline.store.local_inputs import LocalFile
from pipeline.store.stage import RawInput, StageOutput


class RawInputs:
    """This class finds the inputs that come from outside the store, without downloading them.

    Attributes:
        release: The catalogue's entry for the recipe's dataset.
        source: The dataset's raw files: its zip, folder or single table, and each table that lies outside that.
        has_tags: Whether those files include tags, or may do so.
        has_ratings: Whether they are known, before they are read, to have ratings.
    """

    def __init__(self, recipe: Recipe, raw_dir: Path) -> None:
        self._recipe, self._raw_dir = recipe, raw_dir
        self.release = RELEASES[recipe.source.name]
        self.has_ratings = self.release.has_ratings and recipe.source.layout != "sequences"
        source, offline = recipe.source, recipe.download.offline
        parts = divide_source(source.name, source.path, source.table_paths, raw_dir, offline)
        self.source: Inputs = {table_input(table): copy for table, copy in parts.copied.items()}
        self.has_tags = self._add_files(parts) or TAG_ROWS in parts.copied

    def _add_files(self, parts: SourceParts) -> bool:
        """Add the source's files and downloads to its inputs, and return whether they may have tags."""
        recipe, raw_dir, named = self._recipe, self._raw_dir, parts.table_paths
        path = None if parts.is_copied else parts.path or self._find_manual_download()
        local = path if isinstance(path, Path) else None
        outside = paths_outside_source(local, named)
        self.source |= {table_input(table): OutsideTable(table, file) for table, file in outside.items()}
        if local and SnapshotFolder(local).is_temporary and not local.exists():
            raise RecmillError("The source was a DataFrame, which is not kept.\nMake the same call with it again.")
        if local:
            files = find_files(local, recipe.source.name, named)
            is_folder = local.is_dir()
            self.source[SOURCE] = SourceFolder(local, recipe.source.name, named) if is_folder else LocalFile(local)
            return TAG_ROWS in {*files.parts, *files.unusable}

        for table, file in outside.items():
            find_outside(table, file)
        may_have_tags = TAG_ROWS in self.release.layouts[0].required
        if isinstance(path, str):
            remote = _remote_from_url(path)
            # Any archive may have tags, because its members are unknown until it is downloaded.
            may_have_tags = remote.file.endswith((".zip", *WORKBOOK))
            self.source[SOURCE] = RemoteFile(remote, raw_dir, recipe.download.model_copy(update={"mirror": None}))
        elif self.release.remote:
            self.source[SOURCE] = self._remote(self.release.remote)
        elif recipe.source.name == SYNTHETIC:
            self.source[SOURCE] = StageOutput(GENERATE, SYNTHETIC_ARCHIVE)
        elif not parts.is_copied:
            self.source |= self._remote_tables(named)
        return bool(named.get(TAG_ROWS, may_have_tags))

    @property
    def is_generated(self) -> bool:
        """Return whether the generate stage writes the source."""
        return isinstance(self.source.get(SOURCE), StageOutput)

    @property
    def imdb_is_database(self) -> bool:
        """Return whether imdb.path is a cinemagoer database, as opposed to a folder of TSV files."""
        return bool(self._recipe.imdb.path and self._recipe.imdb.path.is_file())

    def imdb_files(self, *names: str) -> Inputs:
        """Return the inputs that hold the named IMDb tables. title.akas is optional, and is never downloaded."""
        if path := self._recipe.imdb.path:
            return {IMDB_DATABASE: _imdb_database(path)} if self.imdb_is_database else _imdb_files_in(path, names)
        required = [name for name in names if name != IMDB_AKAS]
        if self.is_generated:
            return {name: StageOutput(GENERATE, IMDB_FILES[name].file) for name in required}
        if self._recipe.source.name == SYNTHETIC:
            raise RecmillError(
                "The demo's made-up IMDb files do not describe this --source.\n"
                "Give --imdb too, or --set imdb.enabled=false."
            )
        files: Inputs = {name: self._remote(IMDB_FILES[name]) for name in required}
        if IMDB_AKAS in names:
            files |= _imdb_files_in(self._raw_dir / "imdb", (IMDB_AKAS,))
        return files

    def searches_imdb(self) -> bool:
        """Return whether unmatched titles are searched for, and check that cinemagoer is installed if so."""
        search = self.imdb_is_database if self._recipe.imdb.search is None else self._recipe.imdb.search
        if search and not find_spec("imdb"):
            raise RecmillError(
                "Searching IMDb needs cinemagoer, which is under the GPL and so is not installed by default.\n"
                "Install recmill[cinemagoer], or --set imdb.search=false."
            )
        return search

    def imdb_corrections(self) -> RawInput | None:
        """Return the file that imdb.corrections names, if any."""
        path = self._recipe.imdb.corrections
        if path and not (path.is_file() and Archive(path).is_single_table):
            raise RecmillError(
                f"imdb.corrections: {path} is not a table, such as a .csv or .parquet file.\n"
                "Give one with the columns item_id and imdb_id."
            )
        return LocalFile(path) if path else None

    def word_vectors(self) -> RawInput:
        """Return the file of pretrained vectors that word2vec.vectors names."""
        vectors = self._recipe.word2vec.vectors
        if vectors == GOOGLE_NEWS:
            return self._remote(GOOGLE_NEWS_VECTORS)
        if not Path(vectors).is_file():
            raise RecmillError(
                f"word2vec.vectors: {vectors} is not a file.\n"
                f"Give {GOOGLE_NEWS}, {TRAIN_VECTORS}, or the path of a file in word2vec's format."
            )
        return LocalFile(Path(vectors))

    def transformer(self, section: str, model: str, revision: str) -> RawInput:
        """Return the `model` that a section names: a local folder, or a model on the Hugging Face hub."""
        if Path(model).is_absolute():
            return encoder_folder(section, Path(model))
        return HubEncoder(section, model, revision, self._raw_dir, self._recipe.download.offline)

    def require_tags(self, remedy: str) -> None:
        """Raise an error if the source has no tags. `remedy` names the settings that do without them."""
        if self.has_tags:
            return
        source = self._recipe.source
        path = without_secrets(source.path) if isinstance(source.path, str) else source.path
        raise RecmillError(f"{path if path and source.name == CUSTOM else source.name} has no tags.\nSet {remedy}.")

    def _remote(self, remote: Remote) -> RemoteFile:
        return RemoteFile(remote, self._raw_dir, self._recipe.download)

    def _remote_tables(self, named: TablePaths) -> Inputs:
        """Return the downloads of a source that has no zip or folder, without the tables that the recipe names."""
        if relative := [table for table, path in named.items() if path and not Path(path).is_absolute()]:
            raise RecmillError(
                f"source.{relative[0]} is relative to the source folder, but there is none.\n"
                "Give that folder with --source, or give an absolute path."
            )
        if INTERACTION_ROWS not in {*named, *self.release.remote_tables}:
            if (name := self._recipe.source.name) != CUSTOM:
                raise RecmillError(
                    f"{name} has no address that recmill can download it from.\n"
                    "Give the zip or folder of its tables with --source. docs/sources.md describes them."
                )
            raise RecmillError("The recipe custom reads your own tables.\nGive their folder with --source.")
        remotes = self.release.remote_tables.items()
        return {table_input(table): self._remote(remote) for table, remote in remotes if table not in named}

    def _find_manual_download(self) -> Path | None:
        """Find a release that users download themselves. Return None if recmill or a mirror provides it."""
        remote = self.release.remote
        if not remote or remote.downloads:
            return None
        archive = self._raw_dir / remote.file
        found = next((path for path in (archive, archive.with_suffix("")) if path.exists()), None)
        if not found and not self._recipe.download.mirror:
            raise RecmillError(
                f"{self._recipe.source.name} has no official address that recmill can download it from. People get it "
                f"at {remote.url}.\nSave it as {archive}, or put its files into {archive.with_suffix('')}, or give "
                "its zip or folder with --source."
            )
        return found


def _remote_from_url(url: str) -> Remote:
    """Describe a user's own download. The file name gives the format, so a URL may add one after a #."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise RecmillError(f"{without_secrets(url)} is not an address ({error}).\nCheck --source.") from None
    name = PurePosixPath(unquote(parts.fragment or parts.path)).name.lower()
    if not (name.endswith(".zip") or suffix_of(name) in TABLE_SUFFIXES):
        raise RecmillError(
            f"{without_secrets(url)} does not end in .zip, or in a table's suffix such as .csv or .parquet.\n"
            "Add the file's name after a #, as in https://example.org/export?id=1#interactions.csv."
        )
    folder = hash_value([without_secrets(url), parts.query])[:12]
    return Remote(f"own/{folder}/{to_valid_name(name[-60:])}", url, None, "--source PATH", changes=True)


def _imdb_database(path: Path) -> LocalFile:
    if not is_sqlite_file(path):
        raise RecmillError(
            f"{path} is neither a folder nor a SQLite database.\n"
            "Give --imdb a folder of IMDb's TSV files, or a cinemagoer database."
        )
    return LocalFile(path)


def _imdb_files_in(folder: Path, names: tuple[str, ...]) -> Inputs:
    found: Inputs = {}
    for name in names:
        files = [file for file in (folder / f"{name}.tsv.gz", folder / f"{name}.tsv") if file.is_file()]
        if files:
            found[name] = LocalFile(files[0])
        elif name != IMDB_AKAS:
            problem = f"has no {name}.tsv.gz" if folder.is_dir() else "is not a folder"
            raise RecmillError(
                f"{folder} {problem}.\n"
                f"Give --imdb a folder with IMDb's {', '.join(IMDB_FILES)}, or leave it out to download them."
            )
    return found
