"""Deduplication of the field values in a batch, which has far fewer unique values than rows times fields."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.ragged import bucket_length, concat_array_ranges, offsets_of


class BatchValues(NamedTuple):
    """The unique field values of a batch."""

    # The values are sorted by field, and this is the number of them in each.
    per_field: list[int]
    # The (values,) number of attributes in each value.
    sizes: Tensor
    # This averages an (attributes, width) table over each value's attributes, and returns (values, width).
    mean_by_value: BagSum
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
        """Find the unique field values of (rows, sides) owners: in each row a user, an item, or both."""
        slots = owners.numpy().ravel()
        n_cells = self.n_cells.numpy().take(slots)
        cells = concat_array_ranges(self.first_cell.numpy().take(slots), n_cells)
        values, inverse, per_field = self._unique_by_field(self.value_of_cell.numpy().take(cells))
        sizes = self.n_nodes.numpy().take(values)
        node = torch.from_numpy(concat_array_ranges(self.first_node.numpy().take(values), sizes))
        # numpy is slow to sum along a short axis.
        row_sizes = sum(n_cells.reshape(owners.shape).T, np.zeros(len(owners), dtype=np.int64))
        sum_by_row = BagSum(torch.from_numpy(inverse), torch.from_numpy(row_sizes))
        return BatchValues(per_field, torch.from_numpy(sizes), fields.means(node, torch.from_numpy(sizes)), sum_by_row)

    def _unique_by_field(self, values: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64], list[int]]:
        """Return the unique values with each field's padded, the position of each value, and each field's count."""
        # Marking the values in a table is several times faster than the sort in `unique`.
        is_present = np.zeros(len(self.n_nodes), dtype=bool)
        is_present[values] = True
        present = np.flatnonzero(is_present)
        bounds = np.append(present.searchsorted(self.first_value.numpy()), len(present))
        counts = np.diff(bounds)
        per_field = [bucket_length(count) for count in counts.tolist()]
        # A field is padded with copies of its last value.
        copies = np.ones_like(present)
        copies[bounds[1:][counts > 0] - 1] += (per_field - counts)[counts > 0]
        position = np.empty(len(is_present), dtype=np.int64)
        position[present] = copies.cumsum() - 1
        return present.repeat(copies), position.take(values), per_field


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
