"""Item-to-item weights, kept either as a dense matrix or as each item's strongest neighbours."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import torch
from torch import Tensor

from recmodels.models.history_based import MemorySettings
from recmodels.nn.interaction_matrix import CsrMatrix
from recmodels.nn.linear_algebra import SparseMatrix, ignoring_sparse_warnings
from recmodels.nn.ragged import offsets_of
from recmodels.nn.sparse_rows import coalesce
from recmodels.settings import Bounds

# Work on item pairs is done in blocks of about this many, which bounds its memory.
BLOCK_PAIRS = 1 << 22


class DenseItemSettings(MemorySettings):
    """The settings of the models that solve for a weight between every two items."""

    max_items: Annotated[int, Bounds(0, 10_000_000)] = 0
    """Only this many of the most popular items get weights. With 0, all that have an event do."""
    neighbours: Annotated[int, Bounds(0, 100_000)] = 0
    """Each item keeps only this many of its largest weights, which makes the model small. With 0, it keeps all."""

    def choose_items(self, model: str, counts: Tensor, alternative: str) -> Tensor:
        """Return the ascending indexes of the items that get weights, given the (items,) numbers of events."""
        n_chosen = min(int(counts.count_nonzero()), self.max_items or len(counts))
        # The inversion holds two square matrices of float32, and its blocks add a little.
        bytes_per_pair = 9
        fitting = int((self.memory_limit_gb * 1e9 / bytes_per_pair) ** 0.5)
        remedy = f"Choose {alternative}, keep to the most popular items with train.max_items={fitting}"
        self.check_memory(model, bytes_per_pair * n_chosen**2, remedy)
        return counts.argsort(descending=True, stable=True)[:n_chosen].sort().values

    def to_weights(self, matrix: Tensor, items: Tensor, n_items: int) -> dict[str, Tensor]:
        """Turn the (chosen, chosen) weights among the (chosen,) items into what `score_by_item_weights` takes."""
        if not 0 < self.neighbours < len(items):
            return {"matrix": matrix, "items": items}
        neighbours, values = items.new_zeros(n_items, self.neighbours), matrix.new_zeros(n_items, self.neighbours)
        size = max(1, BLOCK_PAIRS // len(items))
        for rows, block in zip(items.split(size), matrix.split(size), strict=True):
            largest = block.abs().topk(self.neighbours, sorted=False).indices
            neighbours[rows], values[rows] = items[largest], block.gather(1, largest)
        return {"neighbours": neighbours.int(), "values": values}


def score_by_item_weights(histories: SparseMatrix, weights: Mapping[str, Tensor]) -> Tensor:
    """Multiply a (users, items) matrix by item-to-item weights, and return the dense (users, items) scores."""
    n_users, n_items = histories.shape
    scores = histories.value.new_zeros(n_users, n_items)
    if "matrix" in weights:
        return scores.index_copy_(
            1,
            weights["items"],
            CsrMatrix.from_coordinates(select_columns(histories, weights["items"])) @ weights["matrix"],
        )
    size = max(1, BLOCK_PAIRS // weights["values"].shape[1])
    for row, item, value in zip(
        *(part.split(size) for part in (histories.row, histories.column, histories.value)), strict=True
    ):
        positions = weights["neighbours"][item] + row[:, None] * n_items
        scores.view(-1).index_add_(0, positions.flatten(), (weights["values"][item] * value[:, None]).flatten())
    return scores


def score_by_neighbours(histories: SparseMatrix, weights: Mapping[str, Tensor]) -> SparseMatrix:
    """Return what `score_by_item_weights` does as a coalesced matrix, at a cost that ignores the catalogue's size."""
    if "matrix" in weights:
        scores = score_by_item_weights(histories, weights)
        row, column = scores.nonzero(as_tuple=True)
        return SparseMatrix(row, column, scores[row, column], histories.shape)
    neighbours, values = (weights[name].index_select(0, histories.column) for name in ("neighbours", "values"))
    row = histories.row[:, None].expand_as(neighbours).flatten()
    products = values.mul_(histories.value[:, None]).flatten()
    return coalesce(SparseMatrix(row, neighbours.flatten(), products, histories.shape))


def select_columns(matrix: SparseMatrix, columns: Tensor) -> SparseMatrix:
    """Return the matrix of these (chosen,) columns alone, numbered from 0."""
    position = positions_among(columns, matrix.shape[1])[matrix.column]
    is_kept = position >= 0
    return SparseMatrix(matrix.row[is_kept], position[is_kept], matrix.value[is_kept], (matrix.shape[0], len(columns)))


def positions_among(chosen: Tensor, count: int) -> Tensor:
    """Return the position of each of `count` indexes among the (chosen,) ones, or -1 where it is not there."""
    return chosen.new_full((count,), -1).index_copy_(0, chosen, torch.arange(len(chosen), device=chosen.device))


def gram_blocks(matrix: SparseMatrix) -> Iterator[SparseMatrix]:
    """Yield the (items, items) Gram matrix of a (users, items) matrix in parts, each with some rows in their order."""
    whole, n_items = matrix.to_coo(), matrix.shape[1]
    # A row has at most one entry for each event of each of its item's users.
    n_entries = matrix.T.row_sums(matrix.row_counts()[matrix.row]).long().clamp(max=n_items)
    # Each product reads the whole matrix, so a block is no smaller than that.
    block_of_entry = (offsets_of(n_entries) // max(BLOCK_PAIRS, len(matrix.value)))[matrix.column]
    for block in block_of_entry.unique():
        kept = block_of_entry == block
        rows = SparseMatrix(matrix.column[kept], matrix.row[kept], matrix.value[kept], matrix.T.shape)
        with ignoring_sparse_warnings():
            product = torch.sparse.mm(rows.to_coo(), whole).coalesce()
        yield SparseMatrix(product.indices()[0], product.indices()[1], product.values(), (n_items, n_items))


def invert_with_penalty(gram: Tensor, penalty: float | Tensor) -> Tensor:
    """Return the inverse of a Gram matrix plus a diagonal penalty. The Gram matrix is overwritten."""
    gram.diagonal().add_(penalty)
    # A symmetric matrix is its own transpose, which has the column-major layout that lets LAPACK work in place.
    torch.linalg.cholesky(gram.mT, out=gram.mT)
    return torch.cholesky_inverse(gram.mT, out=gram.mT).mT
