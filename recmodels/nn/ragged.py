"""Lists of unequal lengths, laid end to end without padding."""

import torch
from torch import Tensor

from recmodels.nn.device import compiles_each_shape, to_device


def offsets_of(sizes: Tensor) -> Tensor:
    return sizes.cumsum(0) - sizes


def concat_ranges(starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The ranges laid end to end, and which range each element is from."""
    range_of = torch.repeat_interleave(sizes)
    return torch.arange(len(range_of)) + (starts - offsets_of(sizes)).index_select(0, range_of), range_of


def segment_sum(values: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """In float32 at least: bfloat16 would lose most terms of a long sum."""
    values = to_float32(values)
    return values.new_zeros(n_groups, *values.shape[1:]).index_add_(0, to_device(values, groups), values)


def gather(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, in float32 at least, because its gradient is such a sum."""
    return to_float32(values).index_select(0, to_device(values, index))


def to_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def pad_to_bucket(values: Tensor) -> Tensor:
    """Where each new shape is compiled, lengthened to one of a few lengths by copies of the last: an eighth at most."""
    step = 1 << max(0, len(values).bit_length() - 4)
    extra = -len(values) % step if compiles_each_shape() else 0
    return torch.cat([values, values[-1:].expand(extra)]) if extra else values


def unique_padded(values: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values in ascending order, made `steady`, and where each of `values` stands among them."""
    distinct, positions = values.unique(return_inverse=True)
    return pad_to_bucket(distinct), positions
