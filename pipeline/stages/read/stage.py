"""Declare the settings, inputs and version of the read stage."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pipeline.config.markers import Markers
from pipeline.config.section import Names, Section
from pipeline.config.task import Task, predicts_lists
from pipeline.errors import RecmillError
from pipeline.sources.catalog import HELD_OUT_ROWS, RELEASES, LineLayout, Quoting
from pipeline.sources.tables.headers import header_key
from pipeline.stages.inputs import Inputs
from pipeline.stages.split.stage import GIVEN_KINDS, TIME_KINDS, SplitSettings
from pipeline.store.hashing import hash_value
from pipeline.store.stage import Stage

VERSION = 8
# Each of these settings of [source] says where the table of its name is.
TABLE_SETTINGS = ("interactions", "items", "users", "tags", *HELD_OUT_ROWS)
# The read stage's input of this name is the zip, folder or single table. A table outside it is `source.TABLE`.
SOURCE = "source"


def _check_release(name: str) -> str:
    if name not in RELEASES:
        raise ValueError(f"choose one of {', '.join(RELEASES)}")
    return name


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("choose a text encoding, such as utf-8 or latin-1") from None
    return name


def _check_date_format(text: str) -> str:
    if text != "excel" and ("%" not in text or re.sub("%[YymdbBaAHIMSpzs]|%[.]f", "", text).count("%")):
        raise ValueError("write it with %Y, %y, %m, %b, %B, %d, %H, %I, %M, %S, %p and %z, as in %d/%m/%Y")
    return text


def _check_not_empty(path: str) -> str:
    if not path:
        raise ValueError("every dataset needs interactions")
    return path


class Reading(Section):
    """These settings say how files are parsed. None means the source's default, or what its values suggest."""

    layout: LineLayout | None = None
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    quoting: Quoting | None = None
    decimal: Literal[".", ","] | None = None
    date_format: Annotated[str, AfterValidator(_check_date_format)] | None = None
    bad_rows: Literal["error", "skip"] = "error"
    missing: Markers = ()
    where: str | None = None
    repeats: Literal["latest", "first", "keep"] | None = None


class SourceSettings(Reading):
    """The [source] section says which dataset to read, where it is and how to parse it."""

    name: Annotated[str, AfterValidator(_check_release)]
    path: Annotated[str, Field(pattern=r"^(https?|postgresql|s3)://")] | Path | None = None
    interactions: Annotated[str, AfterValidator(_check_not_empty)] | None = None
    items: str | None = None
    users: str | None = None
    tags: str | None = None
    valid: str | None = None
    test: str | None = None

    @property
    def reading(self) -> Reading:
        """Return only the parsing settings."""
        return Reading(**self.model_dump(include=set(Reading.model_fields)))

    @property
    def table_paths(self) -> dict[str, str]:
        """Return the file, folder or glob of each table that is named. "" means that there is no such table."""
        return self.model_dump(include=set(TABLE_SETTINGS), exclude_none=True)

    def without_paths(self, tables: Collection[str] = ()) -> Self:
        """Return a copy for a stage's key, which identifies the source and these `tables` by their content."""
        return self.model_copy(update=dict.fromkeys(["path", *tables]))


class Columns(Section):
    """The [columns] section says what the columns of a user's own tables mean."""

    names: Names = ()
    user_id: str | None = None
    item_id: str | None = None
    rating: str | None = None
    label: str | None = None
    timestamp: str | None = None
    split: str | None = None
    event: str | None = None
    weight: str | None = None
    tag: str | None = None
    title: str | None = None
    year: str | None = None
    imdb_id: str | None = None
    categories: Names = ()
    lists: Names = ()
    numbers: Names = ()
    text: Names = ()
    ignore: Names = ()
    list_separator: str = "|"

    @property
    def kinds(self) -> dict[str, tuple[str, ...]]:
        """Return the names of the attribute columns, by kind."""
        return {"categories": self.categories, "lists": self.lists, "numbers": self.numbers, "text": self.text}

    @model_validator(mode="after")
    def _check_one_kind_per_column(self) -> Self:
        seen: set[str] = set()
        for columns in self.kinds.values():
            names = {name.lower() for name in columns}
            if repeated := names & seen:
                raise ValueError(f"{min(repeated)!r} is listed in two of columns.categories, lists, numbers and text")
            seen |= names
        return self


def table_input(table: str) -> str:
    """Return the name of the read stage's input for a table that lies outside the source's zip or folder."""
    return f"{SOURCE}.{table}"


def read_stage(
    files: Inputs,
    source: SourceSettings,
    columns: Columns,
    split: SplitSettings,
    task: Task,
    text_columns: Names,
    uses_tags: bool,
) -> Stage:
    """Return the stage that reads the source's raw `files`, which are named SOURCE or by `table_input`.

    Those of `text_columns` that columns.ignore keeps out of the attributes are read as text. A user's own tags are
    read only with `uses_tags`.
    """
    outside = [table for table in TABLE_SETTINGS if table_input(table) in files]
    settings: dict[str, Any] = {"source": source.without_paths(outside)}
    if predicts_lists(task):
        settings["keep_order"] = True
    takes_own_tables = RELEASES[source.name].takes_own_tables
    if takes_own_tables:
        settings["columns"] = columns
        if split.kind in TIME_KINDS and not predicts_lists(task):
            settings["is_split_by_time"] = True
        if ignored := [name for name in text_columns if header_key(name) in map(header_key, columns.ignore)]:
            settings["text"] = {"columns": sorted(ignored)}
    elif columns != Columns():
        raise fixed_columns_error(source.name)
    if takes_own_tables or source.valid or source.test:
        # Only whether the source's own split is used matters here, so the kinds that agree on that share a key.
        settings["split"] = {"kind": " or ".join(GIVEN_KINDS) if split.kind in GIVEN_KINDS else None}
    # Where the tables lie has no effect on how one of their files is read.
    options = {"parts_key": hash_value([VERSION, settings | {"source": source.without_paths(TABLE_SETTINGS)}])}
    if takes_own_tables and uses_tags:
        settings["uses_tags"] = True
    return Stage("read", VERSION, "pipeline.stages.read.builder:build", files, settings, options)


def fixed_columns_error(release: str) -> RecmillError:
    """Return the error for a columns.* setting on files in their publisher's own form."""
    return RecmillError(f"The columns of {release} are fixed.\nUse columns.* with the recipe custom.")
