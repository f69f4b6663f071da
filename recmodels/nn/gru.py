"""A GRU cell whose input and hidden projections can be computed separately."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import linear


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
