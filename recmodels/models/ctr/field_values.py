"""Deduplication of the field values in a batch, which has far fewer unique values than rows times fields."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.ragged import concat_ranges, offsets_of, pad_to_bucket


class BatchValues(NamedTuple):
    """The unique field values of a batch."""

    # The (values, dimension) embeddings, sorted by field, and the number of values in each field.
    vectors: Tensor
    per_field: list[int]
    # The (values,) first-order term of each value's attributes.
    linear: Tensor
    # This sums a (values, width) tensor over each row's fields, and returns (rows, width).
    sum_by_row: BagSum


class FieldValues(nn.Module):
    """Finds the unique field values of a batch. It has no parameters.

    A cell is one field of one user or item. Cells that hold the same category, number or list share a value.
    """

    def __init__(self, fields: FieldEmbeddings) -> None:
        super().__init__()
        owner = torch.repeat_interleave(fields.sizes)
        _, sizes = (owner * fields.count + fields.field).unique_consecutive(return_counts=True)
        first = offsets_of(sizes)
        _, numbers = fields.value.unique(return_inverse=True)
        content = _number_segments(fields.attribute * len(numbers) + numbers, sizes)
        values, value_of_cell = (fields.field[first] * len(numbers) + content).unique(return_inverse=True)
        representative = torch.zeros_like(values).scatter_reduce_(0, value_of_cell, torch.arange(len(sizes)), "amax")

        self.n_cells = nn.Buffer(torch.bincount(owner[first], minlength=len(fields.sizes)), persistent=False)
        self.first_cell = nn.Buffer(offsets_of(self.n_cells), persistent=False)
        self.value_of_cell = nn.Buffer(value_of_cell, persistent=False)
        self.n_nodes = nn.Buffer(sizes[representative], persistent=False)
        self.first_node = nn.Buffer(first[representative], persistent=False)
        self.first_value = nn.Buffer(offsets_of(torch.bincount(fields.field[self.first_node])), persistent=False)

    def forward(self, fields: FieldEmbeddings, owners: Tensor) -> BatchValues:
        """Embed the unique field values of (rows, sides) owners: in each row a user, an item, or both."""
        n_cells = self.n_cells.index_select(0, owners.flatten())
        cell, _ = concat_ranges(self.first_cell.index_select(0, owners.flatten()), n_cells)
        values, inverse, per_field = self._unique_by_field(self.value_of_cell.index_select(0, cell))
        sizes = self.n_nodes.index_select(0, values)
        node, value_of_node = concat_ranges(self.first_node.index_select(0, values), sizes)
        return BatchValues(
            fields.means(node, sizes),
            per_field,
            fields.linear_sums(node, value_of_node, len(values)),
            BagSum(inverse, n_cells.view_as(owners).sum(dim=1)),
        )

    def _unique_by_field(self, values: Tensor) -> tuple[Tensor, Tensor, list[int]]:
        """Return the unique values with each field's padded, the position of each value, and each field's count."""
        # Marking the values in a table is several times faster than the sort in `unique`.
        is_present = np.zeros(len(self.n_nodes), dtype=bool)
        is_present[values.numpy()] = True
        present = torch.from_numpy(np.flatnonzero(is_present))
        parts = [
            pad_to_bucket(part) for part in present.tensor_split(torch.searchsorted(present, self.first_value[1:]))
        ]
        unique, position = torch.cat(parts), np.empty(len(self.n_nodes), dtype=np.int64)
        position[unique.numpy()] = np.arange(len(unique))
        return unique, torch.from_numpy(position[values.numpy()]), [len(part) for part in parts]


def _number_segments(elements: Tensor, sizes: Tensor) -> Tensor:
    """Give each of the (segments,) of some elements a number below `len(elements)`, the same one to equal segments.

    Example:
        >>> _number_segments(torch.tensor([7, 7, 9, 7, 7, 9, 9]), torch.tensor([1, 2, 1, 2, 1]))
        tensor([0, 2, 0, 2, 1])
    """
    _, elements = elements.unique(return_inverse=True)
    first, numbers = offsets_of(sizes), torch.zeros_like(sizes)
    segments, used = torch.arange(len(sizes)), 0
    # Each round tells the segments that are still long enough apart by one more element.
    for position in range(int(sizes.max())):
        segments = segments[sizes[segments] > position]
        prefixes = numbers[segments] * len(elements) + elements[first[segments] + position]
        distinct, inverse = prefixes.unique(return_inverse=True)
        numbers[segments] = used + inverse
        used += len(distinct)
    return numbers
