"""Ranges end to end in a buffer of a given length. Unlike `concat_ranges`, this never waits for a GPU."""

from typing import NamedTuple

import torch
from torch import Tensor


class PaddedRanges(NamedTuple):
    """Three (length,) tensors. The padding is the element 0, as a part of the last range."""

    element: Tensor
    range_of: Tensor
    is_real: Tensor


def concat_padded(starts: Tensor, sizes: Tensor, length: int, skip: int = 0) -> PaddedRanges:
    """Concatenate the ranges with these (ranges,) starts and sizes, and return `length` elements after `skip`.

    Example:
        >>> [part.tolist() for part in concat_padded(torch.tensor([10, 20]), torch.tensor([2, 1]), 4)]
        [[10, 11, 20, 0], [0, 0, 1, 1], [True, True, True, False]]
    """
    ends, positions = sizes.cumsum(0), torch.arange(skip, skip + length, device=sizes.device)
    range_of = torch.searchsorted(ends, positions, right=True).clamp(max=len(sizes) - 1)
    is_real = positions < ends[-1]
    return PaddedRanges((positions + (starts + sizes - ends)[range_of]) * is_real, range_of, is_real)
