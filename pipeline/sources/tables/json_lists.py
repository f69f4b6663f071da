"""Read the form in which S3-Rec publishes its items' categories: a JSON object that maps each id to a list."""

import json
from collections.abc import Iterator, Mapping

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, TableStream

_SCHEMA = pl.Schema({"id": pl.String(), "categories": pl.List(pl.String)})


def open_json_lists(content: bytes, file_name: str) -> TableStream:
    """Open such an object as a table with the columns id and categories."""
    try:
        lists = json.loads(content, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        lists = None
    if not isinstance(lists, dict) or not all(map(_is_list_of_text, lists.values())):
        raise RecmillError(
            f"{file_name} is not a JSON object that maps each id to a list of categories.\n"
            "Get a complete copy of the file, or save the table as CSV or Parquet."
        )
    table = pl.DataFrame({"id": list(lists), "categories": list(lists.values())}, _SCHEMA)

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        cells = table.select(pl.nth(index).alias(name) for name, index in positions.items())
        yield cells.with_row_index(LINE, 1).with_columns(pl.lit(table.width).alias(FIELD_COUNT))

    return TableStream(f"{file_name}, entry", table.columns, blocks, dtype=lambda name: _SCHEMA[name])


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(member, str) for member in value)
