"""The costly part of GMCF's message passing, without storing a vector for every edge."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from recmodels.nn.row_sums import bag_sums

# Graphs are taken in slices of about this many numbers on a CPU, so that the work stays in its cache.
CPU_SLICE = 1 << 19


def neighbour_sum(own: Tensor, other: Tensor, graph_sizes: Tensor) -> Tensor:
    """For each node i, the sum of relu(own[i] + other[j]) over the other nodes j of its graph."""
    sums: Tensor = _NeighbourSum.apply(own, other, graph_sizes)  # type: ignore[no-untyped-call]
    return sums


@dataclass(frozen=True)
class _Slice:
    """Graphs of one size. Their edges are numbered by graph, i and j."""

    nodes: slice
    size: int
    # For each node, its edges as i and as j, less the one to itself.
    received: Tensor
    sent: Tensor

    def as_i(self, values: Tensor) -> Tensor:
        return values[self.nodes].view(-1, self.size, 1, values.shape[1])

    def as_j(self, values: Tensor) -> Tensor:
        return values[self.nodes].view(-1, 1, self.size, values.shape[1])


class _NeighbourSum(torch.autograd.Function):
    """The backward pass computes the edges again, which is cheaper than fetching them from memory."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, other: Tensor, graph_sizes: Tensor) -> Tensor:
        ctx.save_for_backward(own, other)
        ctx.slices = list(_slices(graph_sizes, own))
        sums = torch.zeros_like(own)
        for part in ctx.slices:
            edges = (part.as_i(own) + part.as_j(other)).relu_()
            sums[part.nodes] = bag_sums(edges.flatten(0, 2), part.received)
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        own, other = ctx.saved_tensors
        gradient, to_own, to_other = gradient.contiguous(), torch.zeros_like(own), torch.zeros_like(own)
        for part in ctx.slices:
            # As numbers, since booleans are neither compared nor multiplied with vector instructions.
            edges = own.new_empty(len(part.sent) // part.size, part.size, part.size, own.shape[1])
            torch.gt(part.as_i(own), -part.as_j(other), out=edges).mul_(part.as_i(gradient))
            to_own[part.nodes] = bag_sums(edges.flatten(0, 2), part.received)
            to_other[part.nodes] = bag_sums(edges.flatten(0, 2), part.sent)
        return to_own, to_other, None


def _slices(graph_sizes: Tensor, like: Tensor) -> Iterator[_Slice]:
    """A graph of one node has no edges, and is in none."""
    sizes, counts = torch.stack(graph_sizes.unique_consecutive(return_counts=True)).tolist()
    start = 0
    for size, count in zip(sizes, counts, strict=True):
        end = start + size * count
        if size > 1:
            step = size * (min(count, max(1, CPU_SLICE // (size * size * like.shape[1]))) if like.is_cpu else count)
            node = torch.arange(step, device=like.device)[:, None]
            i = node % size
            j = (i + torch.arange(1, size, device=like.device)) % size
            received, sent = node * size + j, (node - i + j) * size + i
            for first in range(start, end, step):
                length = min(step, end - first)
                yield _Slice(slice(first, first + length), size, received[:length], sent[:length])
        start = end
