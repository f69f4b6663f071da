"""Give a reader the local files of any source, whether they are the user's own or a snapshot."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pipeline.config.recipe import Recipe
from pipeline.sources.snapshots.folder import naming_origins, snapshot_of
from pipeline.sources.snapshots.snapshot import refresh_snapshots
from pipeline.sources.tables.discovery import SourceFiles, find_files
from pipeline.stages.raw_inputs import RawInputs
from pipeline.stages.read.stage import SOURCE, TABLE_SETTINGS, SourceSettings, table_input
from pipeline.store.hashing import FileHashes
from pipeline.store.stage import StageOutput, locking_inputs


@contextmanager
def open_source(inputs: Mapping[str, Path], source: SourceSettings) -> Iterator[SourceFiles]:
    """Yield the files of the read stage's inputs. In the block, messages name a snapshot's source and not its files."""
    with naming_origins(inputs.values()):
        paths = {table: inputs[table_input(table)] for table in TABLE_SETTINGS if table_input(table) in inputs}
        snapshots = {table: folder for table, path in paths.items() if (folder := snapshot_of(path))}
        # A snapshot has no file for a table that it looked for in vain.
        outside = {table: str(path) for table, path in paths.items() if path.exists() or table not in snapshots}
        files = find_files(inputs.get(SOURCE), source.name, source.table_paths | outside)
        guessed = [table for table, folder in snapshots.items() if table in folder.record.get("guessed", ())]
        yield replace(files, guessed={*files.guessed, *guessed})


@contextmanager
def local_tables(recipe: Recipe, raw_dir: Path, hashes: FileHashes) -> Iterator[SourceFiles]:
    """Do as `open_source` outside any stage, after fetching a recipe's source as it is now."""
    inputs = RawInputs(recipe, raw_dir).source
    refresh_snapshots(inputs.values(), hashes)
    with locking_inputs(inputs.values()):
        paths = {name: source.fetch(hashes) for name, source in inputs.items() if not isinstance(source, StageOutput)}
        with open_source(paths, recipe.source) as files:
            yield files
