"""torch's GRU cell in three parts, so that each can be computed for as few rows as it depends on."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import linear


class Gru(nn.GRUCell):
    """Each part gives the reset gate's, the update gate's and the new state's term as a tensor of its own.

    Slices of one tensor would have to be joined again for its gradient.
    """

    def from_input(self, inputs: Tensor) -> list[Tensor]:
        reset, update, new = self.weight_ih.chunk(3)
        return [linear(inputs, reset), linear(inputs, update), linear(inputs, new, self.bias_ih.chunk(3)[2])]

    def from_zeros(self) -> list[Tensor]:
        """The gates take the input's bias here, where there are fewer rows."""
        (reset_x, update_x, _), (reset_h, update_h, new_h) = self.bias_ih.chunk(3), self.bias_hh.chunk(3)
        return [reset_x + reset_h, update_x + update_h, new_h]

    def from_state(self, state: Tensor) -> list[Tensor]:
        return [linear(state, *part) for part in zip(self.weight_hh.chunk(3), self.from_zeros(), strict=True)]

    @staticmethod
    def step(from_input: Sequence[Tensor], from_state: Sequence[Tensor], state: Tensor) -> Tensor:
        (reset_x, update_x, new_x), (reset_h, update_h, new_h) = from_input, from_state
        new = ((reset_x + reset_h).sigmoid_() * new_h).add_(new_x).tanh_()
        return ((update_x + update_h).sigmoid_() * (state - new)).add_(new)
