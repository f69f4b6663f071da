"""Operations on ragged tensors, which are lists of unequal length concatenated without padding."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.nn.device import compiles_each_shape, to_device


def offsets_of(sizes: Tensor) -> Tensor:
    """Return the start of each segment, given the (segments,) sizes.

    Example:
        >>> offsets_of(torch.tensor([2, 0, 3]))
        tensor([0, 2, 2])
    """
    return sizes.cumsum(0) - sizes


def concat_ranges(starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate the ranges with these starts and sizes. Return their elements, and the range of each.

    Example:
        >>> concat_ranges(torch.tensor([10, 20]), torch.tensor([2, 1]))
        (tensor([10, 11, 20]), tensor([0, 0, 1]))
    """
    range_of = torch.repeat_interleave(sizes)
    positions = torch.arange(len(range_of), device=sizes.device)
    return positions + (starts - offsets_of(sizes)).index_select(0, range_of), range_of


def concat_array_ranges(starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the elements that `concat_ranges` would. On the few thousand ranges of a batch, numpy is faster.

    Example:
        >>> concat_array_ranges(np.array([10, 20]), np.array([2, 1]))
        array([10, 11, 20])
    """
    elements: NDArray[np.int64] = (starts - sizes.cumsum() + sizes).repeat(sizes)
    elements += np.arange(len(elements))
    return elements


def segment_sum(values: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """Sum (n, ...) values by their (n,) groups, and return (n_groups, ...).

    The sum is in float32 at least, because bfloat16 would lose most terms of a long sum.
    """
    values = to_float32(values)
    return values.new_zeros(n_groups, *values.shape[1:]).index_add_(0, to_device(values, groups), values)


def gather(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[index]` for an (n,) index on the CPU. It is in float32 at least, since its gradient is a sum."""
    return to_float32(values).index_select(0, to_device(values, index))


def to_float32(values: Tensor) -> Tensor:
    """Cast a tensor up to float32, and leave float64 as it is."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def pad_to_bucket(values: Tensor) -> Tensor:
    """Pad an (n,) tensor to one of a few lengths, if the device compiles a kernel for each new shape.

    The padding repeats the last element, and adds at most an eighth.
    """
    extra = bucket_length(len(values)) - len(values)
    return torch.cat([values, values[-1:].expand(extra)]) if extra else values


def bucket_length(length: int) -> int:
    """Return the length that `pad_to_bucket` pads to."""
    step = 1 << max(0, length.bit_length() - 4)
    return length + -length % step if compiles_each_shape() else length


def unique_padded(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sorted unique values, padded with `pad_to_bucket`, and the position of each value among them."""
    unique, inverse = unique_indexes(values)
    return pad_to_bucket(unique), inverse


def unique_indexes(values: Tensor) -> tuple[Tensor, Tensor]:
    """Do what `values.unique(return_inverse=True)` does on the CPU, in a quarter of its time."""
    unique, inverse = np.unique(values.numpy(), return_inverse=True)
    return torch.from_numpy(unique), torch.from_numpy(inverse)
