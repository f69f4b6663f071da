"""Keep a table of items with all its columns as they are, for the conditions and caps of a recommendation."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow.parquet as pq

from pipeline.config.recipe import Columns, Reading
from pipeline.config.schema import IMDB_ID, ITEM_ID, TITLE, YEAR
from pipeline.errors import RecmillError
from pipeline.sorting import sort_by_id
from pipeline.sources.catalog import ITEM_ROWS, OWN_TABLES
from pipeline.sources.readers.custom.columns import format_names, is_among, match_columns
from pipeline.sources.readers.movielens import GENRE
from pipeline.sources.tables import values
from pipeline.sources.tables.arrow import explain_read_errors, is_readable
from pipeline.sources.tables.columns import Column, TextFormat
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.single_table import reading_table
from pipeline.sources.tables.table_reader import TableReader

FORMAT_VERSION = 1
_METADATA_KEY = b"recmill"
# A later file of the same items is read with these settings of the recipe.
_READING = {"encoding", "quoting", "decimal", "date_format", "missing"}
_COLUMNS = {"item_id", "title", "lists", "list_separator"}
_REMEDY = f"Give a table with a row for each item, and its id in {ITEM_ID} or in the column that the source has it in."


@dataclass(frozen=True)
class ItemColumns:
    """Holds the cells of a table of items, and the settings that say how they are written.

    Attributes:
        table: A row for each id, which is in the column item_id. A text file's cells are still text.
        reading: The recipe's settings for text, numbers and dates.
        columns: The names of the id, the title and the columns of lists, and the separator of lists.
        semicolons: Whether semicolons separated the file's fields, so that a point may separate thousands.
    """

    table: pl.DataFrame
    reading: Reading = field(default_factory=Reading)
    columns: Columns = field(default_factory=Columns)
    semicolons: bool = False

    @property
    def text_format(self) -> TextFormat:
        """Return how the cells write numbers and dates."""
        return TextFormat(self.reading.decimal, self.reading.date_format, self.semicolons)

    def write(self, path: Path) -> None:
        """Write a Parquet file. Equal rows give equal bytes, in whatever order they were read."""
        settings = {
            "format_version": FORMAT_VERSION,
            "reading": self.reading.model_dump(mode="json", include=_READING, exclude_defaults=True),
            "columns": self.columns.model_dump(mode="json", include=_COLUMNS, exclude_defaults=True),
            "semicolons": self.semicolons,
        }
        table = sort_by_id(self.table, ITEM_ID).rechunk().to_arrow()
        pq.write_table(table.replace_schema_metadata({_METADATA_KEY: json.dumps(settings)}), path, compression="zstd")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read what `write` wrote."""
        with explain_read_errors(str(path)), pq.ParquetFile(path) as file:
            settings = json.loads(file.schema_arrow.metadata[_METADATA_KEY])
            if settings["format_version"] > FORMAT_VERSION:
                raise RecmillError(
                    f"{path} has format version {settings['format_version']}, and this recmill reads up to "
                    f"{FORMAT_VERSION}.\nUpgrade recmill."
                )
            table = pl.DataFrame(file.read())
        return cls(table, Reading(**settings["reading"]), Columns(**settings["columns"]), settings["semicolons"])

    def read_another(self, path: Path) -> "ItemColumns":
        """Read a later table of items, such as today's stock, which is written as this one was."""
        with reading_table(path, self.reading, _REMEDY) as reader:
            return _read_columns(reader, self.columns)


def source_item_columns(reader: TableReader, columns: Columns, items: pl.DataFrame) -> ItemColumns:
    """Return the columns of a source's items, ignored ones too.

    Args:
        reader: The source's reader, whose counts stay as they are.
        columns: The recipe's section.
        items: What the source's own reader made of the items.
    """
    items = items.cast({ITEM_ID: pl.String})
    if reader.files.layout.reader != OWN_TABLES.reader:
        # A publisher's files may have no header, so its reader has named the columns.
        return ItemColumns(items.rename({GENRE: "genres"}, strict=False), Reading(decimal="."))
    found = ItemColumns(items.select(ITEM_ID), reader.reading, columns)
    if ITEM_ROWS in reader.files.parts:
        found = _read_columns(TableReader(reader.files, reader.reading), columns)
    # The title may have another name or come from the log, and the year from the title.
    roles = [name for name in (TITLE, YEAR, IMDB_ID) if name in items.columns and items[name].count()]
    derived = items.select(ITEM_ID, *(name for name in roles if not is_among(name, found.table.columns)))
    return replace(found, table=found.table.join(derived, on=ITEM_ID, how="left"))


def _read_columns(reader: TableReader, columns: Columns) -> ItemColumns:
    header = match_columns(reader, ITEM_ROWS, columns)
    if ITEM_ID not in header.known:
        found = f"its columns are {format_names(header.names)}" if any(header.names) else "it is empty"
        raise RecmillError(f"{reader.files.describe(ITEM_ROWS)} has no column {ITEM_ID}: {found}.")
    id_column = header.known[ITEM_ID]
    counts = Counter(map(header_key, header.names))
    # A condition could not tell two columns of one name apart.
    names = [name for name in header.names if counts[header_key(name)] == 1 and header_key(name) not in ("", "itemid")]
    dtypes, semicolons = _stored_dtypes(reader, id_column, [name for name in names if name != id_column.headers[0]])
    wanted = [_as_stored(f"column {number}", name, dtypes[name]) for number, name in enumerate(dtypes)]
    lists = [column.name for column in wanted if is_among(column.headers[0], columns.lists)]
    rows = _join_long_form(reader.read(ITEM_ROWS, [id_column, *wanted]), lists, columns.list_separator)
    ids = dict.fromkeys([ITEM_ID, *(name for name in names if name == id_column.headers[0])], rows[ITEM_ID])
    table = pl.DataFrame(ids | {column.headers[0]: rows[column.name] for column in wanted})
    return ItemColumns(table, reader.reading, columns, semicolons)


def _join_long_form(rows: pl.DataFrame, lists: Sequence[str], separator: str) -> pl.DataFrame:
    """Keep each item's last row. Those of `lists` that have one member on each row get all of them, as in a|b."""
    kept = rows.unique(ITEM_ID, keep="last", maintain_order=True)
    for name in lists if kept.height < rows.height else ():
        texts = values.to_text(rows[name])
        if not texts.str.contains_any([separator, "["]).any():
            members = pl.DataFrame([rows[ITEM_ID], texts]).filter(texts != "").unique().sort(name)
            joined = members.group_by(ITEM_ID).agg(pl.col(name).str.join(separator))
            kept = kept.drop(name).join(joined, on=ITEM_ID, how="left").with_columns(pl.col(name).fill_null(""))
    return kept


def _stored_dtypes(reader: TableReader, id_column: Column, names: Sequence[str]) -> tuple[dict[str, pl.DataType], bool]:
    """Return the type of each column that can be read, and whether semicolons separate the fields of any part.

    A column whose parts differ in type is text.
    """
    dtypes: dict[str, pl.DataType] = {}
    spelling, unreadable, semicolons = {header_key(name): name for name in names}, set(), False
    for part in reader.files.parts[ITEM_ROWS]:
        with reader.part_reader(ITEM_ROWS, [id_column]).open(part) as file:
            semicolons |= file.semicolons
            for stored in file.header:
                if (name := spelling.get(header_key(stored))) is None:
                    continue
                dtype = file.dtype(stored)
                if not is_readable(dtype):
                    unreadable.add(name)
                dtypes[name] = dtype if dtypes.get(name, dtype) == dtype else pl.String()
    return {name: dtype for name, dtype in dtypes.items() if name not in unreadable}, semicolons


def _as_stored(alias: str, name: str, dtype: pl.DataType) -> Column:
    """Return the Column that takes any cell as it is."""
    if dtype == pl.String:
        return Column(alias, (name,), may_be_empty=True, convert=lambda cells, _: values.to_text(cells))
    # A typed column has text cells only in a part that lacks it.
    return Column(
        alias,
        (name,),
        lambda texts, _: pl.Series(texts.name, dtype=dtype).clear(len(texts)),
        may_be_empty=True,
        convert=lambda cells, _: cells,
    )
