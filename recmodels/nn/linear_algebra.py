"""Sparse matrices, their truncated SVD, and batched ridge regression."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from recmodels.nn.ragged import offsets_of

# Regressions are solved in batches whose design matrices have about this many elements.
BATCH_ELEMENTS = 1 << 22
POWER_ITERATIONS = 2
_WARNING_FILTERS = threading.RLock()


@dataclass(frozen=True)
class SparseMatrix:
    """A matrix in coordinate (COO) form, as three (entries,) tensors. Entries at the same position add up."""

    row: Tensor
    column: Tensor
    value: Tensor
    shape: tuple[int, int]

    @property
    def T(self) -> "SparseMatrix":
        """The transpose."""
        return SparseMatrix(self.column, self.row, self.value, self.shape[::-1])

    def with_values(self, value: Tensor) -> "SparseMatrix":
        """Return a matrix with the same positions and these (entries,) values."""
        return SparseMatrix(self.row, self.column, value, self.shape)

    def to(self, device: torch.device) -> "SparseMatrix":
        """Return the same matrix on a device."""
        return SparseMatrix(self.row.to(device), self.column.to(device), self.value.to(device), self.shape)

    def row_sums(self, value: Tensor) -> Tensor:
        """Sum (entries,) values by row, and return a (rows,) tensor."""
        return torch.bincount(self.row, value.double(), self.shape[0]).float()

    def row_counts(self) -> Tensor:
        """Count the entries of each row, and return a (rows,) tensor."""
        return torch.bincount(self.row, minlength=self.shape[0])

    def __matmul__(self, dense: Tensor) -> Tensor:
        """Multiply by a dense (columns, width) matrix, and return (rows, width)."""
        return self.to_csr() @ dense if dense.shape[1] else dense.new_zeros(self.shape[0], 0)

    def to_dense(self) -> Tensor:
        """Return the (rows, columns) tensor."""
        return self.value.new_zeros(self.shape).index_put_((self.row, self.column), self.value, accumulate=True)

    def to_csr(self) -> Tensor:
        """Convert to a torch tensor in compressed sparse row form."""
        with ignoring_sparse_warnings():
            return self.to_coo().to_sparse_csr()

    def to_coo(self) -> Tensor:
        """Convert to a coalesced torch tensor in coordinate form."""
        positions = torch.stack([self.row, self.column])
        return torch.sparse_coo_tensor(positions, self.value, self.shape, check_invariants=False).coalesce()


@contextmanager
def ignoring_sparse_warnings() -> Iterator[None]:
    """Keep torch from telling users that its compressed sparse tensors are in beta."""
    # The filters belong to the process, so two threads that overlapped here would restore each other's.
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        yield


def truncated_svd(matrix: SparseMatrix, rank: int, iterations: int = POWER_ITERATIONS) -> tuple[Tensor, Tensor, Tensor]:
    """Compute a randomized SVD with k <= `rank` components. Those beyond the matrix's own rank are zero.

    More power `iterations` are needed where the singular values fall slowly.

    Returns:
        U (rows, k), the (k,) singular values in descending order, and V (columns, k).
    """
    # torch.svd_lowrank takes twice as long for the same accuracy. It orthogonalises on both sides in each iteration
    # and ends with a full SVD, whereas this does one QR on the shorter side and decomposes a (k, k) Gram matrix.
    if matrix.shape[0] > matrix.shape[1]:
        right, values, left = truncated_svd(matrix.T, rank, iterations)
        return left, values, right
    csr, csr_transposed = matrix.to_csr(), matrix.T.to_csr()
    # The start is drawn on the CPU, so that a seed gives the same result on every device.
    basis = torch.randn(matrix.shape[0], min(rank, matrix.shape[0])).to(matrix.value)
    for _ in range(iterations + 1):
        basis = torch.linalg.qr(csr @ (csr_transposed @ basis)).Q
    projected = csr_transposed @ basis
    squares, rotation = torch.linalg.eigh((projected.T @ projected).double())
    values, rotation = squares.flip(0).clamp(min=0).sqrt().float(), rotation.flip(1).float()
    is_nonzero = values > 1e-3 * values[0]
    return (
        basis @ rotation * is_nonzero,
        values * is_nonzero,
        projected @ rotation * (is_nonzero / values.clamp(min=1e-20)),
    )


def ridge_by_row(targets: SparseMatrix, design: Tensor, penalty: float) -> Tensor:
    """Solve one ridge regression for each row of `targets`, on that row's entries alone.

    Args:
        targets: A (rows, columns) matrix. Each entry is one observation.
        design: The (columns, width) regressors of each column.
        penalty: The weight of the L2 penalty.

    Returns:
        The (rows, width) coefficients. They are zero for a row without entries.
    """
    width = design.shape[1]
    weights = design.new_zeros(targets.shape[0], width)
    if not width:
        return weights
    by_row = targets.row.argsort(stable=True)
    # Padding points at an extra row of zeros.
    column = torch.cat([targets.column[by_row], by_row.new_tensor([len(design)])])
    value = torch.cat([targets.value[by_row], design.new_zeros(1)])
    design = torch.cat([design, design.new_zeros(1, width)])
    counts = targets.row_counts()
    starts = offsets_of(counts)
    for rows, length in _batches_by_length(counts, width):
        steps = torch.arange(length, device=rows.device)
        entry = (starts[rows, None] + steps).where(steps < counts[rows, None], len(column) - 1)
        x, y = design[column[entry]], value[entry, None]
        # The primal and the dual form give the same solution, so the smaller system is solved.
        gram = x @ x.mT if length < width else x.mT @ x
        gram.diagonal(dim1=1, dim2=2).add_(penalty)
        factor = torch.linalg.cholesky(gram)
        solved = x.mT @ torch.cholesky_solve(y, factor) if length < width else torch.cholesky_solve(x.mT @ y, factor)
        weights[rows] = solved.squeeze(2)
    return weights


def _batches_by_length(counts: Tensor, width: int) -> Iterator[tuple[Tensor, int]]:
    """Yield batches of rows with similar numbers of entries, each with the largest of those numbers."""
    ordered, rows = counts.sort(stable=True)
    _, sizes = (4 * ordered[ordered > 0].log2()).floor().unique_consecutive(return_counts=True)
    for bucket in rows[ordered > 0].split(sizes.tolist()):
        length = int(counts[bucket[-1]])
        for batch in bucket.split(max(1, BATCH_ELEMENTS // (length * width))):
            yield batch, length
