"""Reading Parquet tables, and turning their columns into tensors."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from recmodels.errors import ModelError


def read_table(path: Path) -> pa.Table:
    """Read a whole Parquet file."""
    try:
        with pq.ParquetFile(path) as file:
            return file.read()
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
