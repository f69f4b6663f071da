"""Histories as a sparse (users, items) matrix, and fast products with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from recmodels.data.histories import Histories
from recmodels.nn.linear_algebra import SparseMatrix, ignoring_sparse_warnings
from recmodels.nn.ragged import concat_ranges

# The columns of this many users fit in a CPU's cache, which makes a sparse product about thrice as fast.
CPU_CHUNK_USERS = 32
# This is enough for the requests that threads answer at one time.
REMEMBERED_MATRICES = 32


def interaction_matrix(histories: Histories, n_items: int, device: torch.device) -> SparseMatrix:
    """Build a matrix with one entry for each user and item that met, in order of row and column.

    An entry is log2(1 + the summed weights of its events). That is 1 for a single plain event, and keeps a hundred
    plays of one song from outweighing the rest of a history.
    """
    # One request to the hybrid asks for the same matrix a dozen times. That of many users is too large to keep.
    if len(histories) == 1:
        return _matrix_of_one(histories, n_items, device)
    return _build_matrix(histories, n_items, device)


def _build_matrix(histories: Histories, n_items: int, device: torch.device) -> SparseMatrix:
    events = histories.items.long() if len(histories) == 1 else histories.rows * n_items + histories.items
    pairs, pair_of_event = events.unique(return_inverse=True)
    values = (1 + torch.bincount(pair_of_event, histories.weights, len(pairs)).float()).log2()
    row, column = pairs // n_items, pairs % n_items
    return SparseMatrix(row.to(device), column.to(device), values.to(device), (len(histories), n_items))


_matrix_of_one = lru_cache(REMEMBERED_MATRICES)(_build_matrix)


def recency_matrix(histories: Histories, n_items: int, decay: float, window: int, device: torch.device) -> SparseMatrix:
    """Build a matrix of each history's last `window` events, in which each counts `decay` times as much as the next."""
    steps = histories.steps_from_end
    is_recent = slice(max(0, len(steps) - window), None) if len(histories) == 1 else steps < window
    parts = (histories.rows[is_recent], histories.items[is_recent], decay ** steps[is_recent].float())
    row, column, value = (part.to(device) for part in parts)
    return SparseMatrix(row, column, value, (len(histories), n_items))


def scale_by_degree(matrix: SparseMatrix, row_power: float, column_power: float) -> SparseMatrix:
    """Divide each entry by its row's sum to one power, and by its column's sum to another."""
    rows, columns = matrix.row_sums(matrix.value), matrix.T.row_sums(matrix.value)
    return matrix.with_values(matrix.value / rows[matrix.row] ** row_power / columns[matrix.column] ** column_power)


def normalize_users(matrix: SparseMatrix, power: float) -> SparseMatrix:
    """Divide each row by its sum to a power, and keep the matrix's norm, so that a penalty means the same as before."""
    scaled = scale_by_degree(matrix, power, 0).value
    return matrix.with_values(scaled * matrix.value.norm() / scaled.norm())


def map_by_chunks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Overwrite a (users, items) tensor with the results of a function of (items, some users) tensors."""
    for chunk in rows.split(CPU_CHUNK_USERS) if rows.is_cpu else [rows]:
        chunk.copy_(function(chunk.T.contiguous()).T)
    return rows


@dataclass(frozen=True)
class CsrMatrix:
    """A matrix in compressed sparse row form. Its product with a narrow matrix is thrice as fast as torch's own."""

    # (rows + 1,)
    offsets: Tensor
    # These two are (entries,).
    column: Tensor
    value: Tensor

    @classmethod
    def from_coordinates(cls, matrix: SparseMatrix) -> Self:
        """Compress a matrix. Its entries keep their order within each row."""
        if matrix.shape[0] == 1:
            return cls(matrix.row.new_tensor([0, len(matrix.row)]), matrix.column, matrix.value)
        order = matrix.row.argsort(stable=True)
        return cls(pad(matrix.row_counts().cumsum(0), (1, 0)), matrix.column[order], matrix.value[order])

    def select_rows(self, rows: Tensor) -> Self:
        """Return the matrix of these rows, which may repeat."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        entries, _ = concat_ranges(starts, lengths)
        return type(self)(pad(lengths.cumsum(0), (1, 0)), self.column[entries], self.value[entries])

    def __matmul__(self, dense: Tensor) -> Tensor:
        """Multiply by a dense (columns, width) matrix, and return (rows, width)."""
        return embedding_bag(
            self.column,
            dense.contiguous(),
            self.offsets,
            mode="sum",
            per_sample_weights=self.value,
            include_last_offset=True,
        )


class GraphMatrix:
    """A large matrix that is multiplied many times. One request's single column takes less than half the time."""

    def __init__(self, matrix: SparseMatrix) -> None:
        self._rows, self._shape = CsrMatrix.from_coordinates(matrix), matrix.shape

    def __matmul__(self, dense: Tensor) -> Tensor:
        """Multiply by a dense (columns, width) matrix, and return (rows, width)."""
        if dense.shape[1] == 1 and dense.is_cpu:
            return self._with_narrow_indexes.mv(dense[:, 0])[:, None]
        return self._rows @ dense

    @cached_property
    def _with_narrow_indexes(self) -> Tensor:
        rows = torch.repeat_interleave(self._rows.offsets.diff())
        wide = SparseMatrix(rows, self._rows.column, self._rows.value, self._shape).to_csr()
        indexes = wide.crow_indices().int(), wide.col_indices().int()
        with ignoring_sparse_warnings():
            return torch.sparse_csr_tensor(*indexes, wide.values(), self._shape, check_invariants=False)
