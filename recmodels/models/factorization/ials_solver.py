"""Solving the weighted least squares problems of iALS, for a block of rows at once."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import pad

from recmodels.nn.interaction_matrix import CsrMatrix
from recmodels.nn.linear_algebra import SparseMatrix, ignoring_sparse_warnings

# A block's vectors have about this many elements. On a CPU, they then stay in the cache from one operation to the next.
CPU_BLOCK_ELEMENTS, DEVICE_BLOCK_ELEMENTS = 1 << 18, 1 << 24
# A row takes no further steps once its squared residual is below this share of the first one.
CONVERGED = 1e-11
# Once fewer than this share of a block's rows take steps, the others are taken out.
MIN_ACTIVE_SHARE = 0.7


class ObservedPairs:
    """The weights of some rows' observed pairs, and their products with the (columns, dimension) vectors `fixed`."""

    def __init__(self, matrix: CsrMatrix, n_columns: int) -> None:
        self.matrix, shape = matrix, (len(matrix.offsets) - 1, n_columns)
        with ignoring_sparse_warnings():
            self._products = torch.sparse_csr_tensor(
                matrix.offsets, matrix.column, matrix.value.clone(), shape, check_invariants=False
            )

    @cached_property
    def row(self) -> Tensor:
        """The (entries,) row of each pair."""
        return torch.repeat_interleave(self.matrix.offsets.diff())

    @cached_property
    def totals(self) -> Tensor:
        """The (rows,) sums of the weights."""
        return self.row_sums(self.matrix.value.double()).float()

    def row_sums(self, values: Tensor) -> Tensor:
        """Sum (entries,) values by row."""
        return torch.segment_reduce(values, "sum", offsets=self.matrix.offsets)

    def weighted_sums(self, factors: Tensor, fixed: Tensor) -> Tensor:
        """Sum the vectors of each row's pairs, each times its weight and its one of the (entries,) factors."""
        return CsrMatrix(self.matrix.offsets, self.matrix.column, self.matrix.value * factors) @ fixed

    def dot_products(self, vectors: Tensor, fixed: Tensor) -> Tensor:
        """Return each pair's product of its row's and its column's vector. The next call overwrites them."""
        products: Tensor = torch.sparse.sampled_addmm(self._products, vectors, fixed.T, beta=0, out=self._products)
        return products.values()


def rows_per_block(width: int, device: torch.device) -> int:
    """Return how many vectors of this width are worked on at a time."""
    return max(1, (CPU_BLOCK_ELEMENTS if device.type == "cpu" else DEVICE_BLOCK_ELEMENTS) // width)


def row_blocks(matrix: SparseMatrix, width: int) -> Iterator[ObservedPairs]:
    """Split a matrix, whose entries are distinct and in order of row and column, into `rows_per_block` rows each."""
    offsets, size = pad(matrix.row_counts().cumsum(0), (1, 0)), rows_per_block(width, matrix.value.device)
    for start in range(0, matrix.shape[0], size):
        bounds = offsets[start : start + size + 1]
        entries = slice(int(bounds[0]), int(bounds[-1]))
        yield ObservedPairs(
            CsrMatrix(bounds - bounds[0], matrix.column[entries], matrix.value[entries]), matrix.shape[1]
        )


def solve(block: ObservedPairs, fixed: Tensor, diagonal: Tensor, preconditioner: Tensor, steps: int) -> Tensor:
    """Solve each row's normal equations from a start at zero, and return the (rows, dimension) vectors.

    Args:
        block: The weights of the observed pairs.
        fixed: The (columns, dimension) vectors of the other side.
        diagonal: The (rows, dimension) diagonal that is added to the Gram matrix of a row's observed pairs.
        preconditioner: A (rows, dimension) estimate of the diagonal of that sum.
        steps: The most steps that are taken.
    """
    residual = block.matrix @ fixed
    solution, direction = torch.zeros_like(residual), residual / preconditioner
    size = vecdot(residual, direction)[:, None]
    solved, rows = torch.empty_like(solution), torch.arange(len(solution), device=solution.device)
    tolerance = CONVERGED * size
    for _ in range(steps):
        # A row that has converged, or has no entries, would otherwise divide zero by zero.
        is_active = size > tolerance
        active = is_active.flatten().nonzero().flatten()
        if not len(active):
            break
        if len(active) < MIN_ACTIVE_SHARE * len(rows):
            solved.index_copy_(0, rows, solution)
            block = ObservedPairs(block.matrix.select_rows(active), len(fixed))
            state = rows, diagonal, preconditioner, solution, residual, direction, size, tolerance, is_active
            rows, diagonal, preconditioner, solution, residual, direction, size, tolerance, is_active = (
                part.index_select(0, active) for part in state
            )
        product = block.weighted_sums(block.dot_products(direction, fixed), fixed).addcmul_(diagonal, direction)
        step = (size / vecdot(direction, product)[:, None]).where(is_active, 0)
        solution.addcmul_(step, direction)
        preconditioned = torch.div(residual.addcmul_(step, product, value=-1), preconditioner, out=product)
        previous, size = size, vecdot(residual, preconditioned)[:, None]
        direction = preconditioned.addcmul_((size / previous).where(is_active, 0), direction)
    return solved.index_copy_(0, rows, solution)


def descent_step(
    block: ObservedPairs, fixed: Tensor, diagonal: Tensor, preconditioner: Tensor, vectors: Tensor, errors: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Find the first step that conjugate gradients would take from the (rows, dimension) vectors.

    Reading the fixed vectors of all pairs takes most of the time, and is done only twice. That needs the (entries,)
    `errors`, each of which is 1 less its pair's dot product. The other arguments are those of `solve`.

    Returns:
        The (rows, dimension) direction, the (rows,) multiple of it that lowers the loss most, and the (entries,) change
        of the pairs' dot products that this move makes.
    """
    residual = block.weighted_sums(errors, fixed).addcmul_(diagonal, vectors, value=-1)
    direction = residual / preconditioner
    changes = block.dot_products(direction, fixed)
    slope = residual.mul_(direction).sum(dim=1)
    curvature = torch.mul(direction, diagonal, out=residual).mul_(direction).sum(dim=1)
    curvature += block.row_sums(block.matrix.value * changes.square())
    # A row without entries has no direction.
    step = (slope / curvature).where(curvature > torch.finfo(curvature.dtype).tiny, 0)
    return direction, step, step.index_select(0, block.row) * changes
