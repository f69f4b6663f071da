"""Give a part of a table the columns and the date that its folders name, as in date=2024-03-01/."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import PurePosixPath
from urllib.parse import unquote

import polars as pl

from pipeline.sources.tables.columns import FIELD_COUNT, TableStream
from pipeline.sources.tables.headers import header_key


def partition_values(member: str) -> dict[str, str]:
    """Return the value of each folder such as split=train/, which Spark and pyarrow leave out of the files."""
    folders = (unquote(folder).partition("=") for folder in PurePosixPath(member).parent.parts)
    return {name: value.removeprefix("__HIVE_DEFAULT_PARTITION__") for name, equals, value in folders if equals}


def partition_dates(member: str) -> dict[str, int]:
    """Return the Unix time of each partition column that is a date. Of year=/month=/day=, the day stands for all.

    >>> partition_dates("shop=7/dt=19700102/0.csv"), partition_dates("year=1970/month=1/day=3/0.csv")
    ({'dt': 86400}, {'day': 172800})
    """
    values = partition_values(member)
    by_key = {header_key(name): value for name, value in values.items()}
    dates = {}
    for name, value in values.items():
        key = header_key(name)
        if key == "day" and {"year", "month"} <= by_key.keys() and len(value) <= 2:
            value = f"{by_key['year']}-{by_key['month']:0>2}-{value:0>2}"
        # Eight digits may as well be a code, so they need a name that says otherwise.
        is_compact_date = re.fullmatch("[0-9]{8}", value) and key.endswith(("date", "day", "dt", "ds"))
        if is_compact_date or re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}", value):
            with suppress(ValueError):
                date = datetime.fromisoformat(value)
                dates[name] = int(date.replace(tzinfo=date.tzinfo or UTC).timestamp())
    return dates


def not_in_header(constants: Mapping[str, str], header: list[str]) -> dict[str, str]:
    """Return those of the `constants` whose names the file does not have itself."""
    stored = set(map(header_key, header))
    return {name: value for name, value in constants.items() if header_key(name) not in stored}


def add_constant_columns(file: TableStream, constants: Mapping[str, str]) -> TableStream:
    """Add text columns that have one value in all rows. A column that the file has itself takes precedence."""
    constants = not_in_header(constants, file.header)
    if not constants:
        return file
    header, stored_width = [*file.header, *constants], len(file.header)

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        stored = {name: index for name, index in positions.items() if index < stored_width}
        added = {name: pl.lit(constants[header[index]]) for name, index in positions.items() if name not in stored}
        # Without any stored column, a block would have no length.
        for block in file.blocks(stored or dict.fromkeys(added, 0)):
            yield block.with_columns(pl.col(FIELD_COUNT) + len(constants), **added)

    def dtype(name: str) -> pl.DataType:
        return pl.String() if name in constants else file.dtype(name)

    return replace(file, header=header, blocks=blocks, dtype=dtype)
