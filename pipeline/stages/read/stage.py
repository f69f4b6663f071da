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
    """With `sequences`, each line of the interactions is a user followed by that user's items. Your own tables are read
    as a `table` by default. See docs/own-data.md#sequences."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    """This is the encoding of text files, such as `utf-8`, `cp1252` or `utf-16`. By default it is the dataset's own,
    and UTF-8 for your tables."""
    quoting: Quoting | None = None
    """A quotation mark inside a quoted field is written twice (`double`), or follows a `backslash`, as in the original
    Book-Crossing. With `none`, quotation marks are ordinary text."""
    decimal: Literal[".", ","] | None = None
    """This is the decimal mark. By default it is found from the values."""
    date_format: Annotated[str, AfterValidator(_check_date_format)] | None = None
    """This is the format of dates, such as `%d/%m/%Y` or `%d.%m.%y %H:%M`. `%s` reads Unix times, and `excel` a
    spreadsheet's day numbers. By default it is found from the values."""
    bad_rows: Literal["error", "skip"] = "error"
    """With `error`, the first line that cannot be read stops the run. With `skip`, such lines are counted and left
    out."""
    missing: Markers = ()
    """These values mark an empty cell, as in `['NA', -1]`. See docs/sources.md#missing-values."""
    where: str | None = None
    """Only the interactions that meet this SQL condition are read. It uses the file's own column names. See
    docs/own-data.md#keeping-rows-by-a-condition."""
    repeats: Literal["latest", "first", "keep"] | None = None
    """It says which rows of a repeated pair stay. The default is `keep` for a list task or if some labels are 0,
    `first` for your own bare pairs under a split by time, and otherwise `latest`. See docs/sources.md#repeated-rows."""


class SourceSettings(Reading):
    """The [source] section says which dataset to read, where it is and how to parse it."""

    name: Annotated[str, AfterValidator(_check_release)]
    """This names a public dataset, or is `custom` for your own tables. See docs/sources.md#datasets."""
    path: Annotated[str, Field(pattern=r"^(https?|postgresql|s3)://")] | Path | None = None
    """This is the same as `--source`: a file, a folder, or the address of a download, a database or S3. See
    docs/sources.md#raw-files and docs/databases.md."""
    interactions: Annotated[str, AfterValidator(_check_not_empty)] | None = None
    """This is the file, folder or glob of the interactions, which is absolute or relative to the source. It may also be
    a query, a database's table or an `s3://` address. By default the table is found by its name. See
    docs/own-data.md#files-with-other-names."""
    items: str | None = None
    """This is the table of items, given in the same way. An empty text means that there is none."""
    users: str | None = None
    """This is the table of users, given in the same way. An empty text means that there is none."""
    tags: str | None = None
    """This is the table of tags, given in the same way. An empty text means that there is none."""
    valid: str | None = None
    """This table holds validation rows, in the same form as the interactions."""
    test: str | None = None
    """This table holds test rows, in the same form as the interactions."""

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
    """These are the column names of an interactions file that has no header."""
    user_id: str | None = None
    """This column holds the user's id. Like the next ones, it is found by its name if that is a usual one. See
    docs/own-data.md#columns."""
    item_id: str | None = None
    """This column holds the item's id."""
    rating: str | None = None
    """This column holds the rating."""
    label: str | None = None
    """This column says whether the row is a positive, such as a click."""
    timestamp: str | None = None
    """This column holds the time, as a date or a Unix time."""
    split: str | None = None
    """This column says whether the row is for training, validation or the test."""
    event: str | None = None
    """This column holds the type of event, such as a view or a purchase. See docs/event-logs.md#types-and-weights."""
    weight: str | None = None
    """This column holds the event's quantity."""
    tag: str | None = None
    """This column of the tags' table holds the tag."""
    title: str | None = None
    """This column holds the item's title."""
    year: str | None = None
    """This column holds the item's year."""
    imdb_id: str | None = None
    """This column holds the item's IMDb id."""
    categories: Names = ()
    """Each value of these columns becomes one attribute. Like the next three kinds, they are found from their values by
    default. See docs/own-data.md#attributes."""
    lists: Names = ()
    """Each cell of these columns holds several values, and each of those becomes an attribute."""
    numbers: Names = ()
    """Each of these columns becomes one attribute, with the number as its weight."""
    text: Names = ()
    """The words of these columns become attributes."""
    ignore: Names = ()
    """These columns are not used as attributes. `text.columns` can still name one of the items' as text to embed."""
    list_separator: str = "|"
    """This stands between the members of a list."""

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
