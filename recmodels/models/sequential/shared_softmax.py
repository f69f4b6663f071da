"""The softmax loss of events that share their candidates, with its gradients worked out a tile of logits at a time.

Autograd would write and read a float32 copy of all logits about ten times. Here a tile stays in the CPU's cache from
the product that makes it to the two that use it, and no logit is kept for the backward pass.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.models.sequential.transformer import MASKED
from recmodels.nn.device import to_autocast_dtype, to_device

# On a CPU, a tile has about this many logits. It has enough rows to repay reading the candidates' vectors.
LOGITS_PER_TILE, MIN_TILE_ROWS = 1 << 18, 256
# Matrix products are faster if the number of columns is a multiple of this.
COLUMN_STEP = 16


def shared_softmax_loss(
    states: Tensor,
    vectors: Tensor,
    offsets: Tensor,
    target_logits: Tensor,
    masked: tuple[Tensor, Tensor],
    weights: Tensor | None,
) -> Tensor:
    """Compute the mean cross-entropy of each event's target against the logits `states @ vectors.T + offsets`.

    Args:
        states: The (events, dimension) states.
        vectors: The (candidates, dimension) vectors of the items that compete with the targets.
        offsets: The (candidates,) terms that are added to their logits. These get no gradient.
        target_logits: The (events,) logits of the targets.
        masked: The (pairs,) rows and columns of the logits to leave out, on the CPU and in the order of the rows.
            They must include every candidate that is its event's target.
        weights: The (events,) weights, on the CPU. Without them, all events count alike.
    """
    weights = torch.ones(len(states)) if weights is None else weights
    shares = to_device(states, weights / weights.sum()).to(states.dtype)
    loss: Tensor = _SharedSoftmax.apply(states, vectors, target_logits, offsets, shares, *masked)  # type: ignore[no-untyped-call]
    return loss


class _SharedSoftmax(torch.autograd.Function):
    """The gradient of a cross-entropy by its logits is their softmax, less 1 at the target."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        states, vectors, target_logits, offsets, shares, masked_rows, masked_columns = inputs
        # The last of the spare columns takes each event's target. Their vectors are 0, so they add to no gradient.
        n_spare = COLUMN_STEP - len(vectors) % COLUMN_STEP
        columns = to_autocast_dtype(pad(vectors, (0, 0, 0, n_spare)))
        offsets = to_autocast_dtype(pad(offsets, (0, n_spare), value=MASKED))
        rows, weighted_rows = to_autocast_dtype(states), to_autocast_dtype(states * shares[:, None])
        height = max(MIN_TILE_ROWS, LOGITS_PER_TILE // len(vectors)) if states.is_cpu else len(states)
        masked_cells = to_device(states, masked_rows % height * len(columns) + masked_columns)
        bounds = torch.searchsorted(masked_rows, torch.arange(0, len(states) + height, height)).tolist()

        target_probabilities = torch.empty_like(target_logits)
        state_gradients, vector_gradients = torch.empty_like(states), torch.zeros_like(columns, dtype=vectors.dtype)
        for number, start in enumerate(range(0, len(states), height)):
            tile = slice(start, start + height)
            logits = torch.addmm(offsets, rows[tile], columns.T)
            logits.view(-1).index_fill_(0, masked_cells[bounds[number] : bounds[number + 1]], MASKED)
            logits[:, -1] = target_logits[tile]
            probabilities = logits.softmax(dim=1, dtype=logits.dtype)
            target_probabilities[tile] = probabilities[:, -1]
            state_gradients[tile] = probabilities @ columns
            vector_gradients += probabilities.T @ weighted_rows[tile]
        state_gradients *= shares[:, None]
        ctx.save_for_backward(state_gradients, vector_gradients[:-n_spare], (target_probabilities - 1) * shares)
        # A probability that underflows would make the reported loss infinite. Its gradient is right regardless.
        return -(target_probabilities.clamp(min=torch.finfo(shares.dtype).tiny).log() * shares).sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * gradients[0] for saved in ctx.saved_tensors), None, None, None, None
