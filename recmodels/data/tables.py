"""Reading Parquet tables, and turning their columns into tensors."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from recmodels.errors import ModelError

# Without a buffer, pyarrow reads a whole row group of a column at once, however large it is.
READ_BUFFER_BYTES = 1 << 20


def read_table(path: Path) -> pa.Table:
    """Read a whole Parquet file."""
    with _explaining_damage(path), pq.ParquetFile(path) as file:
        return file.read()


def read_chunks(path: Path, n_rows: int, columns: Collection[str] | None = None) -> Iterator[pa.Table]:
    """Read a Parquet file in tables of `n_rows` rows. If `columns` are given, read only those of them that it has."""
    with _explaining_damage(path), pq.ParquetFile(path, buffer_size=READ_BUFFER_BYTES, pre_buffer=False) as file:
        names = [name for name in file.schema_arrow.names if columns is None or name in columns]
        for batch in file.iter_batches(n_rows, columns=names):
            yield pa.Table.from_batches([batch])


def count_rows(path: Path) -> int:
    """Return the number of rows of a Parquet file, from its footer."""
    with _explaining_damage(path):
        return int(pq.read_metadata(path).num_rows)


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise ModelError(f"{path} cannot be read ({error}).\nCopy it again, or run recmill verify --repair.") from None


def column_tensor(table: pa.Table, column: str, dtype: type[np.generic] = np.int64) -> Tensor:
    """Return a column as a (rows,) tensor."""
    return torch.from_numpy(table[column].to_numpy().astype(dtype))


def vector_tensor(table: pa.Table) -> Tensor:
    """Return the column `vector` as a (rows, dimension) tensor."""
    return torch.tensor(table["vector"].combine_chunks().flatten().to_numpy()).view(len(table), -1)


def index_in(texts: pa.ChunkedArray, vocabulary: pa.Array | pa.ChunkedArray) -> Tensor:
    """Return each text's position in the vocabulary, or -1 if it is not there."""
    found = pc.index_in(texts.cast(pa.large_string()), vocabulary.cast(pa.large_string()))
    return torch.from_numpy(found.fill_null(-1).to_numpy().astype(np.int64))
