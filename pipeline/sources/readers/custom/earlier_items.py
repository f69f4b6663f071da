"""Read RecBole's ready-made sequences, in which each row has the items before it in a column item_id_list."""

import polars as pl

from pipeline.config.schema import ITEM_ID, LABEL, RATING, SPLIT, TRAIN, USER_ID
from pipeline.sources.catalog import INTERACTION_ROWS
from pipeline.sources.readers.custom.attributes import LISTS, attribute_column
from pipeline.sources.readers.custom.columns import Header
from pipeline.sources.tables import recbole
from pipeline.sources.tables.chunks import ChunkedTable, concat_tables
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.table_reader import TableReader


def earlier_items_column(reader: TableReader, header: Header) -> Column | None:
    """Return that column, if the interactions have it and are bare positives, as its items would be."""
    name = f"{header.known[ITEM_ID].headers[0]}_list"
    is_sequence = recbole.declared_types(reader.files.parts[INTERACTION_ROWS][0]).get(name) == recbole.TOKEN_SEQ
    if is_sequence and name in header.others and not header.known.keys() & {RATING, LABEL}:
        return attribute_column(name, LISTS, " ")
    return None


def with_earlier_items(reader: TableReader, rows: ChunkedTable, column: Column) -> ChunkedTable:
    """Begin the rows with the items before each user's first row, which have no rows of their own, and count them."""
    first = _first_of_each_user(pl.concat(rows.partitions(reader.workspace).map(_first_of_each_user)))
    first = first.select(USER_ID, pl.col(column.name).alias(ITEM_ID))
    earlier = first.explode(ITEM_ID).drop_nulls().cast({ITEM_ID: pl.Categorical})
    reader.rows_in[INTERACTION_ROWS] += earlier.height
    if SPLIT in rows.columns:
        earlier = earlier.with_columns(pl.lit(TRAIN, pl.Categorical).alias(SPLIT))
    return concat_tables([earlier, rows.map(lambda chunk: chunk.drop(column.name))], reader.workspace)


def _first_of_each_user(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.unique(USER_ID, keep="first", maintain_order=True)
