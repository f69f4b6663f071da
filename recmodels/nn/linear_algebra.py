"""Sparse matrices, their leading directions, and many small ridge regressions at once."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from recmodels.nn.ragged import offsets_of

# Regressions are solved in groups that hold about this many numbers.
GROUP_NUMBERS = 1 << 22
POWER_ITERATIONS = 2


@dataclass(frozen=True)
class SparseMatrix:
    """A sparse matrix. Entries at one position add up."""

    row: Tensor
    column: Tensor
    value: Tensor
    shape: tuple[int, int]

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.column, self.row, self.value, self.shape[::-1])

    def with_values(self, value: Tensor) -> "SparseMatrix":
        return SparseMatrix(self.row, self.column, value, self.shape)

    def row_sums(self, value: Tensor) -> Tensor:
        return torch.bincount(self.row, value.double(), self.shape[0]).float()

    def row_counts(self) -> Tensor:
        return torch.bincount(self.row, minlength=self.shape[0])

    def times(self, dense: Tensor) -> Tensor:
        return self.compressed() @ dense if dense.shape[1] else dense.new_zeros(self.shape[0], 0)

    def compressed(self) -> Tensor:
        positions = torch.stack([self.row, self.column])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_coo_tensor(positions, self.value, self.shape, check_invariants=False).to_sparse_csr()


def truncated_svd(matrix: SparseMatrix, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V of a randomized SVD, with at most `rank` columns. Those past the matrix's own rank are zeros."""
    if matrix.shape[0] > matrix.shape[1]:
        right, values, left = truncated_svd(matrix.T, rank)
        return left, values, right
    forward, backward = matrix.compressed(), matrix.T.compressed()
    # Drawn on the CPU, so that a seed gives the same on every device.
    basis = torch.randn(matrix.shape[0], min(rank, matrix.shape[0])).to(matrix.value)
    for _ in range(POWER_ITERATIONS + 1):
        basis = torch.linalg.qr(forward @ (backward @ basis)).Q
    projected = backward @ basis
    squares, rotation = torch.linalg.eigh((projected.T @ projected).double())
    values, rotation = squares.flip(0).clamp(min=0).sqrt().float(), rotation.flip(1).float()
    real = values > 1e-3 * values[0]
    return basis @ rotation * real, values * real, projected @ rotation * (real / values.clamp(min=1e-20))


def ridge_by_row(targets: SparseMatrix, design: Tensor, penalty: float) -> Tensor:
    """For each row, the weights that best give its entries from their columns' rows of `design`."""
    width = design.shape[1]
    weights = design.new_zeros(targets.shape[0], width)
    if not width:
        return weights
    by_row = targets.row.argsort(stable=True)
    # Padding reads one more row of zeros.
    column = torch.cat([targets.column[by_row], by_row.new_tensor([len(design)])])
    value = torch.cat([targets.value[by_row], design.new_zeros(1)])
    design = torch.cat([design, design.new_zeros(1, width)])
    counts = targets.row_counts()
    starts = offsets_of(counts)
    for rows, length in _groups(counts, width):
        steps = torch.arange(length, device=rows.device)
        entry = (starts[rows, None] + steps).where(steps < counts[rows, None], len(column) - 1)
        x, y = design[column[entry]], value[entry, None]
        # Of the two equivalent systems, the smaller.
        gram = x @ x.mT if length < width else x.mT @ x
        gram.diagonal(dim1=1, dim2=2).add_(penalty)
        factor = torch.linalg.cholesky(gram)
        solved = x.mT @ torch.cholesky_solve(y, factor) if length < width else torch.cholesky_solve(x.mT @ y, factor)
        weights[rows] = solved.squeeze(2)
    return weights


def _groups(counts: Tensor, width: int) -> Iterator[tuple[Tensor, int]]:
    """Rows with about as many entries, and the most that any of them has."""
    ordered, rows = counts.sort(stable=True)
    _, sizes = (4 * ordered[ordered > 0].log2()).floor().unique_consecutive(return_counts=True)
    for alike in rows[ordered > 0].split(sizes.tolist()):
        length = int(counts[alike[-1]])
        for group in alike.split(max(1, GROUP_NUMBERS // (length * width))):
            yield group, length
