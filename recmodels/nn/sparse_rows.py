"""Operations on sparse matrices whose cost grows with the entries, and not with the number of columns.

A matrix is called coalesced if its entries are distinct and in order of row and column.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.nn.ragged import offsets_of


def coalesce(matrix: SparseMatrix) -> SparseMatrix:
    """Add up the entries at the same position, and put them in order of row and column.

    Example:
        >>> matrix = SparseMatrix(torch.tensor([1, 0, 1]), torch.tensor([2, 5, 2]), torch.ones(3), (2, 6))
        >>> coalesce(matrix).column, coalesce(matrix).value
        (tensor([5, 2]), tensor([1., 2.]))
    """
    column_bits = matrix.shape[1].bit_length()
    keys, order = _stable_sort((matrix.row << column_bits).add_(matrix.column), matrix.shape[0] << column_bits)
    distinct, group = keys.unique_consecutive(return_inverse=True)
    sums = matrix.value.new_zeros(len(distinct)).scatter_add_(0, group, matrix.value.index_select(0, order))
    return SparseMatrix(distinct >> column_bits, distinct & ((1 << column_bits) - 1), sums, matrix.shape)


def find_entries(matrix: SparseMatrix, row: Tensor, column: Tensor) -> Tensor:
    """Return the index of the entry at each position in a coalesced matrix, or -1 where it has none."""
    keys, wanted = matrix.column.add(matrix.row, alpha=matrix.shape[1]), column.add(row, alpha=matrix.shape[1])
    if not len(keys):
        return torch.full_like(wanted, -1)
    found = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    return found.where(keys[found] == wanted, -1)


def values_at(matrix: SparseMatrix, row: Tensor, column: Tensor) -> Tensor:
    """Return the values of a coalesced matrix at some positions, which are 0 where it has no entry."""
    return pad(matrix.value, (0, 1))[find_entries(matrix, row, column)]


def keep_entries(matrix: SparseMatrix, is_kept: Tensor) -> SparseMatrix:
    """Return the matrix of the entries that an (entries,) mask picks."""
    kept = is_kept.nonzero().flatten()
    row, column, value = (part.index_select(0, kept) for part in (matrix.row, matrix.column, matrix.value))
    return SparseMatrix(row, column, value, matrix.shape)


def keep_highest(matrix: SparseMatrix, k: int) -> SparseMatrix:
    """Keep the k highest entries of each row, with all that tie with the k-th in float32. They keep their order."""
    if not len(matrix.value):
        return matrix
    # Adding zero turns -0.0 into 0.0. The bits of positive floats sort as they do, and negative ones' backwards.
    bits = (matrix.value.float() + 0.0).view(torch.int32)
    keys = (matrix.row << 32).sub_(bits ^ ((bits >> 31) & 0x7FFFFFFF))
    counts = matrix.row_counts()
    lowest = _sort(keys)[offsets_of(counts) + counts.clamp(max=k) - 1]
    return keep_entries(matrix, keys <= lowest.index_select(0, matrix.row))


def _sort(keys: Tensor) -> Tensor:
    # numpy sorts integers with vector instructions, five times as fast as torch does on a CPU.
    return torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values


def _stable_sort(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Sort (n,) integers from 0 to below `bound`, and return them with their earlier positions."""
    position_bits = len(keys).bit_length()
    if bound.bit_length() + position_bits > 63:
        ordered, order = keys.sort(stable=True)
        return ordered, order
    # Sorting plain integers is much faster than sorting pairs, so the position goes into the low bits.
    packed = _sort((keys << position_bits).add_(torch.arange(len(keys), device=keys.device)))
    return packed >> position_bits, packed & ((1 << position_bits) - 1)
