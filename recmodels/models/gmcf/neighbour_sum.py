"""The hidden layer of GMCF's message passing, computed without storing a vector for every edge."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from recmodels.nn.bag_sum import sum_bags

# On a CPU, graphs are processed in chunks of about this many elements, so that the work stays in its cache.
CPU_CHUNK_ELEMENTS = 1 << 19
# On a GPU, chunks only bound the memory.
GPU_CHUNK_ELEMENTS = 1 << 26


def neighbour_sum(receiver: Tensor, sender: Tensor, graph_sizes: Tensor) -> Tensor:
    """For each node i, sum relu(receiver[i] + sender[j]) over all other nodes j of its graph.

    Args:
        receiver: The (nodes, width) term of each node as i. The nodes are listed graph after graph.
        sender: The (nodes, width) term of each node as j.
        graph_sizes: The (graphs,) numbers of nodes, on the CPU. It is fastest if they are sorted.

    Returns:
        A (nodes, width) tensor.
    """
    sums: Tensor = _NeighbourSum.apply(receiver, sender, graph_sizes)  # type: ignore[no-untyped-call]
    return sums


@dataclass(frozen=True)
class _Chunk:
    """Consecutive graphs of equal size. Their edges are numbered by graph, receiver and sender."""

    nodes: slice
    size: int
    # These are the (nodes, size - 1) incoming and outgoing edges of each node, without its self-loop.
    received: Tensor
    sent: Tensor

    def as_receivers(self, values: Tensor) -> Tensor:
        return values[self.nodes].view(-1, self.size, 1, values.shape[1])

    def as_senders(self, values: Tensor) -> Tensor:
        return values[self.nodes].view(-1, 1, self.size, values.shape[1])


class _NeighbourSum(torch.autograd.Function):
    """Recomputes the edges in the backward pass, which is cheaper than reading them from memory."""

    @staticmethod
    def forward(ctx: Any, receiver: Tensor, sender: Tensor, graph_sizes: Tensor) -> Tensor:
        ctx.save_for_backward(receiver, sender)
        ctx.chunks = list(_chunks(graph_sizes, receiver))
        sums = torch.zeros_like(receiver)
        for chunk in ctx.chunks:
            edges = (chunk.as_receivers(receiver) + chunk.as_senders(sender)).relu_()
            sums[chunk.nodes] = sum_bags(edges.flatten(0, 2), chunk.received)
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        receiver, sender = ctx.saved_tensors
        gradient = gradient.contiguous()
        receiver_grad, sender_grad = torch.zeros_like(receiver), torch.zeros_like(receiver)
        for chunk in ctx.chunks:
            # The ReLU's mask is kept as floats, because torch does not vectorise these operations on booleans.
            edges = receiver.new_empty(len(chunk.sent) // chunk.size, chunk.size, chunk.size, receiver.shape[1])
            torch.gt(chunk.as_receivers(receiver), -chunk.as_senders(sender), out=edges)
            edges.mul_(chunk.as_receivers(gradient))
            receiver_grad[chunk.nodes] = sum_bags(edges.flatten(0, 2), chunk.received)
            sender_grad[chunk.nodes] = sum_bags(edges.flatten(0, 2), chunk.sent)
        return receiver_grad, sender_grad, None


def _chunks(graph_sizes: Tensor, like: Tensor) -> Iterator[_Chunk]:
    """Split the graphs into chunks of equal graph size. A graph of one node has no edges, and is skipped."""
    sizes, counts = torch.stack(graph_sizes.unique_consecutive(return_counts=True)).tolist()
    start, elements = 0, CPU_CHUNK_ELEMENTS if like.is_cpu else GPU_CHUNK_ELEMENTS
    for size, count in zip(sizes, counts, strict=True):
        end = start + size * count
        if size > 1:
            step = size * min(count, max(1, elements // (size * size * like.shape[1])))
            node = torch.arange(step, device=like.device)[:, None]
            i = node % size
            j = (i + torch.arange(1, size, device=like.device)) % size
            received, sent = node * size + j, (node - i + j) * size + i
            for first in range(start, end, step):
                length = min(step, end - first)
                yield _Chunk(slice(first, first + length), size, received[:length], sent[:length])
        start = end
