"""A batch's fields by their distinct values, of which there are far fewer than rows times fields."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from recmodels.models.ctr.fields import Fields
from recmodels.nn.ragged import concat_ranges, offsets_of
from recmodels.nn.row_sums import RowSums


class BatchValues(NamedTuple):
    # The distinct values' vectors, field after field, and how many each field has.
    vectors: Tensor
    per_field: list[int]
    # From anything computed for each value, to its sum over each row's fields.
    sum_by_row: RowSums


class FieldValues(nn.Module):
    """A cell is one owner's field. Cells that hold just the same category share a value; any other is its own."""

    def __init__(self, fields: Fields) -> None:
        super().__init__()
        owner = torch.repeat_interleave(fields.sizes)
        _, sizes = (owner * fields.count + fields.field).unique_consecutive(return_counts=True)
        first = offsets_of(sizes)
        n_attributes, cell = len(fields.weights), torch.arange(len(sizes))
        content = torch.where((sizes == 1) & (fields.value[first] == 1), fields.attribute[first], n_attributes + cell)
        values, value_of_cell = (fields.field[first] * (n_attributes + len(cell)) + content).unique(return_inverse=True)
        example = torch.zeros_like(values).scatter_reduce_(0, value_of_cell, cell, "amax")

        self.n_cells = nn.Buffer(torch.bincount(owner[first], minlength=len(fields.sizes)), persistent=False)
        self.first_cell = nn.Buffer(offsets_of(self.n_cells), persistent=False)
        self.value_of_cell = nn.Buffer(value_of_cell, persistent=False)
        self.n_nodes = nn.Buffer(sizes[example], persistent=False)
        self.first_node = nn.Buffer(first[example], persistent=False)

    def forward(self, fields: Fields, user: Tensor, item: Tensor) -> BatchValues:
        owners = fields.owners(user, item)
        n_cells = self.n_cells.index_select(0, owners)
        cell, _ = concat_ranges(self.first_cell.index_select(0, owners), n_cells)
        values, position = self.value_of_cell.index_select(0, cell).unique(return_inverse=True)
        first, sizes = self.first_node.index_select(0, values), self.n_nodes.index_select(0, values)
        node, _ = concat_ranges(first, sizes)
        return BatchValues(
            fields.means(node, sizes),
            torch.bincount(fields.field.index_select(0, first), minlength=fields.count).tolist(),
            RowSums(position, n_cells.view(-1, 2).sum(dim=1)),
        )
