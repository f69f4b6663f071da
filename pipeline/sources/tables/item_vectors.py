"""Read a user's own item vectors from a Parquet file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pipeline.config.schema import VECTOR
from pipeline.errors import RecmillError
from pipeline.sources.catalog import ITEM_ROWS
from pipeline.sources.tables.arrow import explain_read_errors
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.single_table import ID_COLUMN, reading_table

_VECTOR = Column(VECTOR, (VECTOR,))
_VECTORS_PER_BATCH = 1 << 12
_FORM = "Give a Parquet file with the columns item_id and vector, where each vector is a list of numbers."


def read_item_vectors(path: Path, ids: pl.Series) -> tuple[NDArray[np.float32], int]:
    """Read the vectors of some items.

    Args:
        path: A Parquet file with the columns item_id and vector.
        ids: The items' ids. The file must have at least one of them.

    Returns:
        The (ids, dimension) vectors, with zeros for an item that the file lacks or whose vector is null, and the
        number of the file's rows that are for other items.
    """
    with explain_read_errors(str(path)):
        file = pq.ParquetFile(path)
    with file:
        names = file.schema_arrow.names
        if ID_COLUMN.position_in(names) is None or (column := _VECTOR.position_in(names)) is None:
            raise RecmillError(f"{path} has the columns {', '.join(names[:10])}.\n{_FORM}")
        if not file.metadata.num_rows:
            raise RecmillError(f"{path} has no rows.\n{_FORM}")
        file_ids = _read_ids(path)
        places = file_ids.replace_strict(ids, pl.int_range(len(ids), eager=True), default=-1).to_numpy()
        if not (places >= 0).any():
            raise RecmillError(
                f"{path} has no item of the dataset: none of its ids, such as {file_ids[0]!r}, is like {ids[0]!r}.\n"
                "Give it the item ids of the source."
            )
        vectors, start = None, 0
        with explain_read_errors(str(path)):
            for batch in file.iter_batches(_VECTORS_PER_BATCH, columns=[names[column]]):
                # Arrow's tensor type is a fixed-size list under another name.
                cells = pl.Series(batch[0].storage if isinstance(batch[0], pa.ExtensionArray) else batch[0])
                rows = start + cells.is_not_null().arg_true().to_numpy()
                start += len(cells)
                if not len(rows):
                    continue
                dimension = None if vectors is None else vectors.shape[1]
                matrix = _to_matrix(path, cells.drop_nulls(), file_ids.gather(rows), dimension)
                if vectors is None:
                    vectors = np.zeros((len(ids), matrix.shape[1]), np.float32)
                is_wanted = places[rows] >= 0
                vectors[places[rows][is_wanted]] = matrix[is_wanted]
    if vectors is None:
        raise RecmillError(f"Every vector in {path} is null.\n{_FORM}")
    return vectors, int((places < 0).sum())


def _read_ids(path: Path) -> pl.Series:
    with reading_table(path, remedy=_FORM) as reader:
        # Under its usual name, an id such as "Total" could be dropped, and the ids must stay in step with the vectors.
        ids = reader.read(ITEM_ROWS, [replace(ID_COLUMN, name="id")])["id"]
    if len(repeated := ids.filter(~ids.is_first_distinct())):
        raise RecmillError(
            f"{path} has more than one row for the item {repeated[0]!r} ({len(repeated):,} repeats in all).\n"
            "Keep one vector for each item, such as the mean of its images' vectors."
        )
    return ids


def _to_matrix(path: Path, cells: pl.Series, ids: pl.Series, dimension: int | None) -> NDArray[np.float32]:
    """Check lists of numbers and stack them. Unless `dimension` is given, the first list sets it."""
    if not (isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_numeric()):
        raise RecmillError(f"{path}: the column vector is of type {cells.dtype}.\n{_FORM}")
    lists = cells.cast(pl.List(pl.Float32))
    lengths = lists.list.len().to_numpy()
    dimension = dimension or int(lengths[0])
    if len(wrong := np.flatnonzero((lengths != dimension) | (lengths == 0))):
        others = f", and the first has {dimension}" if dimension else ""
        raise RecmillError(
            f"{path}: the vector of the item {ids[int(wrong[0])]!r} has {lengths[wrong[0]]} numbers{others}.\n"
            "Give all vectors the same length, and leave out the rows of items that have none."
        )
    matrix: NDArray[np.float32] = lists.explode().to_numpy().reshape(-1, dimension)
    if len(wrong := np.flatnonzero(~np.isfinite(matrix).all(axis=1))):
        raise RecmillError(
            f"{path}: the vector of the item {ids[int(wrong[0])]!r} has a number that is null, NaN or too large "
            "for float32.\nCorrect it, or leave out the item's row."
        )
    return matrix
