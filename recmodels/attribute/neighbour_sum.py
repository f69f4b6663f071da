"""The costly part of GMCF's message passing, without storing a vector for every edge."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

# Graphs are taken in slices of about this many numbers on a CPU, so that the work stays in its cache.
CPU_SLICE = 1 << 20


def neighbour_sum(own: Tensor, other: Tensor, pair_of_node: Tensor, graph_sizes: Tensor) -> Tensor:
    """For each node i, the sum of relu(own[i] + other[j]) over the other nodes j of its graph.

    `own` and `other` have a row for each attribute-value pair.
    """
    sums: Tensor = _NeighbourSum.apply(own, other, pair_of_node, graph_sizes)  # type: ignore[no-untyped-call]
    return sums


class _NeighbourSum(torch.autograd.Function):
    """The backward pass computes the edges again, which is cheaper than fetching them from memory."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, other: Tensor, pair_of_node: Tensor, graph_sizes: Tensor) -> Tensor:
        ctx.save_for_backward(own, other, pair_of_node)
        ctx.slices = list(_slices(graph_sizes, own))
        sums = own.new_zeros(len(pair_of_node), own.shape[1])
        for nodes, size in ctx.slices:
            edges = _edges(own, other, pair_of_node[nodes], size).relu_()
            torch.sum(edges, dim=2, out=sums[nodes].view(-1, size, own.shape[1]))
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        own, other, pair_of_node = ctx.saved_tensors
        gradient, width = gradient.contiguous(), own.shape[1]
        to_own, to_other = torch.zeros_like(gradient), torch.zeros_like(gradient)
        for nodes, size in ctx.slices:
            edges = _edges(own, other, pair_of_node[nodes], size).gt_(0)
            edges.mul_(gradient[nodes].view(-1, size, 1, width))
            torch.sum(edges, dim=2, out=to_own[nodes].view(-1, size, width))
            torch.sum(edges, dim=1, out=to_other[nodes].view(-1, size, width))

        def by_pair(of_nodes: Tensor) -> Tensor:
            # bfloat16 would lose most terms of a common attribute's sum.
            wide = of_nodes.to(torch.promote_types(own.dtype, torch.float32))
            return wide.new_zeros(own.shape).index_add_(0, pair_of_node, wide).to(own.dtype)

        return by_pair(to_own), by_pair(to_other), None, None


def _edges(own: Tensor, other: Tensor, pairs: Tensor, size: int) -> Tensor:
    """own[i] + other[j] by graph, i and j, and zero where i is j."""
    width = own.shape[1]
    edges = own.index_select(0, pairs).view(-1, size, 1, width) + other.index_select(0, pairs).view(-1, 1, size, width)
    edges.diagonal(dim1=1, dim2=2).zero_()
    return edges


def _slices(graph_sizes: Tensor, like: Tensor) -> Iterator[tuple[slice, int]]:
    """Runs of nodes whose graphs have one size. A graph of one node has no edges."""
    sizes, counts = torch.stack(graph_sizes.unique_consecutive(return_counts=True)).tolist()
    start = 0
    for size, count in zip(sizes, counts, strict=True):
        end = start + size * count
        if size > 1:
            graphs = count if like.is_cuda else max(1, CPU_SLICE // (size * size * like.shape[1]))
            for first in range(start, end, graphs * size):
                yield slice(first, min(first + graphs * size, end)), size
        start = end
