"""Read RecBole's atomic files, whose header gives each column a type, as in item_id:token or genres:token_seq."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.arrow import normalise_cells
from pipeline.sources.tables.columns import Column, TableStream
from pipeline.sources.tables.suffixes import RECBOLE, suffix_of

TOKEN, TOKEN_SEQ, FLOAT, FLOAT_SEQ = TYPES = "token", "token_seq", "float", "float_seq"

_SEQUENCES = {TOKEN_SEQ: pl.List(pl.String), FLOAT_SEQ: pl.List(pl.Float64)}


def split_type(name: str) -> tuple[str, str | None]:
    """Split a name in a header into the column's name and its type, if it has one."""
    column, _, kind = name.rpartition(":")
    return (column, kind) if column and kind in TYPES else (name, None)


def typed(columns: Sequence[Column]) -> list[Column]:
    """Return the columns as an atomic file may spell them, by which its header and separator are recognised."""
    return [replace(c, headers=tuple(f"{name}:{kind}" for name in c.headers for kind in TYPES)) for c in columns]


def with_types(file: TableStream) -> TableStream:
    """Take the types out of a text table's header, and split the cells of its sequences at blanks."""
    header = [split_type(name)[0] for name in file.header]
    dtypes = [_SEQUENCES.get(split_type(name)[1] or TOKEN, pl.String()) for name in file.header]

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        sequences = {name: index for name, index in positions.items() if dtypes[index] != pl.String}
        for block in file.blocks(positions):
            yield block.with_columns(
                normalise_cells(block[name].str.extract_all(r"\S+").cast(dtypes[i], strict=False))
                for name, i in sequences.items()
            )

    return replace(file, header=header, blocks=blocks, dtype=lambda name: dtypes[header.index(name)])


def declared_types(part: Part) -> dict[str, str]:
    """Return the type of each column of an atomic file. Any other file declares none."""
    if suffix_of(part.member) not in RECBOLE:
        return {}
    with part.open() as stream:
        names = stream.readline().decode("utf-8-sig", "replace").strip().split("\t")
    return {name: kind for name, kind in map(split_type, names) if kind}
