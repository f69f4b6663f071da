"""A GRU cell whose input and hidden projections can be computed separately."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from recmodels.nn.bag_sum import BagSum
from recmodels.nn.device import to_autocast_dtype


class SplitGruCell(nn.GRUCell):
    """torch's GRU cell, split so that each projection is computed once for the rows that share it.

    A projection is a list of three (rows, hidden) tensors: the terms of the reset, update and new gates. They are not
    slices of one tensor, because the backward pass would have to concatenate their gradients.
    """

    def input_gates(self, inputs: Tensor) -> list[Tensor]:
        """Project (rows, inputs) for the three gates. The reset and update biases are added in `hidden_gates`."""
        reset, update, new = self.weight_ih.chunk(3)
        return [linear(inputs, reset), linear(inputs, update), linear(inputs, new, self.bias_ih.chunk(3)[2])]

    def gate_biases(self) -> list[Tensor]:
        """Return the (hidden,) biases of the three gates, which are the projection of a zero state."""
        # The input's biases are added on this side, which has fewer rows.
        (reset_x, update_x, _), (reset_h, update_h, new_h) = self.bias_ih.chunk(3), self.bias_hh.chunk(3)
        return [reset_x + reset_h, update_x + update_h, new_h]

    def hidden_gates(self, state: Tensor) -> list[Tensor]:
        """Project a (rows, hidden) state for the three gates."""
        return [linear(state, *part) for part in zip(self.weight_hh.chunk(3), self.gate_biases(), strict=True)]

    @staticmethod
    def step(input_gates: Sequence[Tensor], hidden_gates: Sequence[Tensor], state: Tensor) -> Tensor:
        """Combine the two projections with the (rows, hidden) state, and return the next state."""
        (reset_x, update_x, new_x), (reset_h, update_h, new_h) = input_gates, hidden_gates
        new = ((reset_x + reset_h).sigmoid_() * new_h).add_(new_x).tanh_()
        return ((update_x + update_h).sigmoid_() * (state - new)).add_(new)

    def step_from_shared(self, inputs: Tensor, states: Tensor, expand: BagSum) -> Tensor:
        """Compute `self(inputs, expand(states))`, and project each state only once.

        Args:
            inputs: A (rows, inputs) tensor.
            states: A (states, hidden) tensor.
            expand: The function that gives each row its state.

        Returns:
            The (rows, hidden) next state.
        """
        tensors = (inputs, self.weight_ih, self.bias_ih.chunk(3)[2], states, *self.hidden_gates(states))
        following: Tensor = _SharedStep.apply(expand, *map(to_autocast_dtype, tensors))  # type: ignore[no-untyped-call]
        return following


def tanh_(values: Tensor) -> Tensor:
    """Compute tanh(x) in place. On a CPU it is 2 sigmoid(2x) - 1, which is several times faster."""
    # In bfloat16, the subtraction would leave too few digits of a small result.
    if not values.is_cpu or values.dtype == torch.bfloat16:
        return values.tanh_()
    return torch.add(values.new_tensor(-1), values.mul_(2).sigmoid_(), alpha=2, out=values)


class _SharedStep(torch.autograd.Function):
    """Passes over the rows less often than autograd would, since each product is added to its gate in place."""

    @staticmethod
    def forward(ctx: Any, expand: BagSum, inputs: Tensor, weight: Tensor, new_bias: Tensor, *shared: Tensor) -> Tensor:
        state, reset, update, new_h = map(expand.forward, shared)
        reset_weight, update_weight, new_weight = weight.chunk(3)
        reset.addmm_(inputs, reset_weight.T).sigmoid_()
        update.addmm_(inputs, update_weight.T).sigmoid_()
        new = tanh_(torch.addcmul(new_bias, reset, new_h).addmm_(inputs, new_weight.T))
        following = torch.lerp(new, state, update, out=state)
        ctx.save_for_backward(inputs, weight, reset, update, new, new_h, following)
        ctx.expand, ctx.n_states = expand, len(shared[0])
        return following

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, reset, update, new, new_h, following = ctx.saved_tensors
        collect = partial(ctx.expand.backward, n_rows=ctx.n_states)
        scratch = gradient * update
        state_grad = collect(scratch)
        through_new = torch.sub(gradient, scratch, out=scratch)
        new_grad = torch.ops.aten.tanh_backward(through_new, new)
        # This is gradient * (1 - update) times update * (state - new), which includes the sigmoid's derivative.
        update_grad = (following - new).mul_(through_new)
        new_h_grad = collect(torch.mul(new_grad, reset, out=scratch))
        reset_grad = torch.ops.aten.sigmoid_backward(torch.mul(new_grad, new_h, out=scratch), reset)

        reset_weight, update_weight, new_weight = weight.chunk(3)
        input_grad = (reset_grad @ reset_weight).addmm_(update_grad, update_weight).addmm_(new_grad, new_weight)
        weight_grad = torch.cat([gate.T @ inputs for gate in (reset_grad, update_grad, new_grad)])
        shared_grads = state_grad, collect(reset_grad), collect(update_grad), new_h_grad
        return None, input_grad, weight_grad, new_grad.sum(dim=0), *shared_grads
