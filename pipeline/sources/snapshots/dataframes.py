"""Convert a polars, pandas or Arrow table, or a list of dicts, to an Arrow table."""

import json
import numbers
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.sources.snapshots.parquet_copy import warn_of_unreadable_column

CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, pa.ArrowException, pl.exceptions.PolarsError)


def to_arrow(table: Any, name: str) -> pa.Table:
    """Convert a table, which warnings call `name`. Anything else raises one of CONVERSION_ERRORS."""
    # pandas is no dependency, and whoever has one of its tables has imported it.
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(table, pandas.DataFrame):
        columns = [(header, _from_pandas(cells, pandas)) for header, cells in _pandas_columns(table)]
    elif isinstance(table, pl.DataFrame | pl.LazyFrame):
        columns = [(cells.name, _from_polars(cells)) for cells in table.lazy().collect()]
    elif isinstance(table, Sequence):
        if not all(isinstance(row, Mapping) for row in table):
            raise TypeError("a row is not a dict")
        headers = dict.fromkeys(header for row in table for header in row)
        columns = [(str(header), _from_objects([row.get(header) for row in table])) for header in headers]
    else:
        return pa.table(table)

    for header, cells in columns:
        if isinstance(cells, type):
            warn_of_unreadable_column(name, header, cells.__name__)
    columns = [(header, cells) for header, cells in columns if not isinstance(cells, type)]
    return pa.table([cells for _, cells in columns], names=[header for header, _ in columns])


def _pandas_columns(table: Any) -> list[tuple[str, Any]]:
    """Return the columns by name, after those levels of the index that have a name of their own."""

    def spell(header: Any) -> str:
        return "_".join(str(part) for part in header if part != "") if isinstance(header, tuple) else str(header)

    columns = [(spell(header), cells) for header, cells in table.items()]
    taken = {header for header, _ in columns}
    levels = [
        (spell(header), table.index.get_level_values(level).to_series())
        for level, header in enumerate(table.index.names)
        if header is not None and spell(header) not in taken
    ]
    return [*levels, *columns]


def _from_pandas(cells: Any, pandas: Any) -> pa.Array | type:
    dtype = cells.dtype
    if isinstance(dtype, pandas.PeriodDtype):
        return pa.array(cells.dt.to_timestamp())
    values = cells.cat.categories if isinstance(dtype, pandas.CategoricalDtype) else cells
    # Arrow guesses the type of Python objects from the first ones, and would cut a datetime to the date before it.
    if pandas.api.types.infer_dtype(values) == "string" or values.dtype != object:
        with suppress(*CONVERSION_ERRORS):
            if not isinstance(values.dtype, pandas.IntervalDtype | pandas.PeriodDtype):
                return pa.array(cells, from_pandas=True)
    return _from_objects([None if is_missing else cell for cell, is_missing in zip(cells, cells.isna(), strict=True)])


def _from_polars(cells: pl.Series) -> pa.Array | type:
    if cells.dtype == pl.Object:
        return _from_objects(cells.to_list())
    return (cells.cast(pl.String) if cells.dtype in (pl.Int128, pl.UInt128) else cells).to_arrow()


def _from_objects(cells: list[Any]) -> pa.Array | type:
    """Convert Python objects of one kind to its type, and mixed ones to text. Return a type that has no text."""
    cells = [_without_numpy(cell) for cell in cells]
    kinds = {type(cell) for cell in cells if cell is not None}
    # Such an object is spelled as its address in memory, which says nothing and differs in each run.
    for kind in kinds:
        defined = {name for base in kind.__mro__[:-1] for name in vars(base)}
        if "__call__" in defined or not defined & {"__repr__", "__str__"}:
            return kind
    if len(kinds) == 1 or kinds <= {int, float} or kinds <= {list, tuple}:
        with suppress(*CONVERSION_ERRORS):
            return pa.array(cells, from_pandas=True)
    # Python's text may hold stray bytes, as surrogates, which UTF-8 cannot.
    texts = [None if cell is None else _to_text(cell).encode(errors="backslashreplace") for cell in cells]
    return pa.array(texts, pa.large_string())


def _without_numpy(cell: Any) -> Any:
    """Turn an array, a tensor or a numpy number into Python's own, and NaN into None."""
    # numpy would turn a datetime64 into a count of nanoseconds.
    if hasattr(cell, "tolist") and not isinstance(cell, np.datetime64):
        cell = cell.tolist()
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    return None if isinstance(cell, numbers.Real) and cell != cell else cell


def _to_text(cell: Any) -> str:
    if isinstance(cell, list | tuple | dict):
        with suppress(TypeError, ValueError):
            return json.dumps(cell, ensure_ascii=False, default=str)
    # The id 7 must not become 7.0 in some rows only.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
