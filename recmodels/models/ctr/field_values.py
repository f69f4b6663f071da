"""Deduplication of the field values in a batch, which has far fewer unique values than rows times fields."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.ragged import concat_ranges, offsets_of


class BatchValues(NamedTuple):
    """The unique field values of a batch."""

    # The (values, dimension) embeddings, sorted by field, and the number of values in each field.
    vectors: Tensor
    per_field: list[int]
    # This sums a (values, width) tensor over each row's fields, and returns (rows, width).
    sum_by_row: BagSum


class FieldValues(nn.Module):
    """Finds the unique field values of a batch. It has no parameters.

    A cell is one field of one user or item. Cells that hold the same single category share a value. Every other cell,
    such as a number or a list of genres, has a value of its own.
    """

    def __init__(self, fields: FieldEmbeddings) -> None:
        super().__init__()
        owner = torch.repeat_interleave(fields.sizes)
        _, sizes = (owner * fields.count + fields.field).unique_consecutive(return_counts=True)
        first = offsets_of(sizes)
        n_attributes, cell = len(fields.weights), torch.arange(len(sizes))
        content = torch.where((sizes == 1) & (fields.value[first] == 1), fields.attribute[first], n_attributes + cell)
        values, value_of_cell = (fields.field[first] * (n_attributes + len(cell)) + content).unique(return_inverse=True)
        representative = torch.zeros_like(values).scatter_reduce_(0, value_of_cell, cell, "amax")

        self.n_cells = nn.Buffer(torch.bincount(owner[first], minlength=len(fields.sizes)), persistent=False)
        self.first_cell = nn.Buffer(offsets_of(self.n_cells), persistent=False)
        self.value_of_cell = nn.Buffer(value_of_cell, persistent=False)
        self.n_nodes = nn.Buffer(sizes[representative], persistent=False)
        self.first_node = nn.Buffer(first[representative], persistent=False)

    def forward(self, fields: FieldEmbeddings, user: Tensor, item: Tensor) -> BatchValues:
        """Embed the unique field values of (rows,) users and (rows,) items."""
        owners = fields.owners(user, item)
        n_cells = self.n_cells.index_select(0, owners)
        cell, _ = concat_ranges(self.first_cell.index_select(0, owners), n_cells)
        values, inverse = self.value_of_cell.index_select(0, cell).unique(return_inverse=True)
        first, sizes = self.first_node.index_select(0, values), self.n_nodes.index_select(0, values)
        node, _ = concat_ranges(first, sizes)
        return BatchValues(
            fields.means(node, sizes),
            torch.bincount(fields.field.index_select(0, first), minlength=fields.count).tolist(),
            BagSum(inverse, n_cells.view(-1, 2).sum(dim=1)),
        )
