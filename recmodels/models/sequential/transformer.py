"""A causal Transformer on windows that hold several histories end to end."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recmodels.nn.device import to_device
from recmodels.nn.ragged import gather

INITIAL_DEVIATION = 0.05
# A logit that a softmax turns into 0. It is finite, so that a mask of zeros and ones can be multiplied by it, which on
# a CPU is several times faster than `masked_fill`.
MASKED = -1e9
# Adam moves a weight by about the learning rate at each step, which is too slow for a weight that is itself a logit.
DISTANCE_BIAS_GAIN = 8.0


class ByteDropout(nn.Module):
    """Dropout that draws one random byte for each element, which on a CPU is several times faster than torch's.

    The rate is rounded to a multiple of 1/256.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.threshold = round(rate * 256)

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.threshold:
            return values
        # On a GPU torch's is one kernel, and its compiler cannot trace `random_`.
        if not values.is_cpu or torch.compiler.is_compiling():
            return functional.dropout(values, self.threshold / 256)
        words = values.new_empty(values.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        noise = words.view(torch.uint8)[: values.numel()].view(values.shape).to(values.dtype)
        return values * noise.ge_(self.threshold).mul_(256 / (256 - self.threshold))


class Block(nn.Module):
    """Self-attention and a feed-forward network, each after a layer norm and with a residual connection.

    Order enters as a bias on the attention logits, by the distance between two events. An event's state therefore
    does not depend on where in a window its history lies.
    """

    def __init__(self, dimension: int, hidden: int, heads: int, max_length: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(dimension), nn.LayerNorm(dimension)
        self.query_key_value = nn.Linear(dimension, 3 * dimension, bias=False)
        self.output = nn.Linear(dimension, dimension, bias=False)
        self.expand, self.contract = nn.Linear(dimension, hidden), nn.Linear(hidden, dimension, bias=False)
        for layer in (self.query_key_value, self.output, self.expand, self.contract):
            nn.init.normal_(layer.weight, std=INITIAL_DEVIATION)
        self.dropout = ByteDropout(dropout)
        # At first, attention falls with a power of the distance, and more steeply in some heads than in others.
        powers = torch.linspace(2, 0, heads + 2)[1:-1]
        self.distance_bias = nn.Parameter(-torch.arange(max_length).log1p()[:, None] * powers / DISTANCE_BIAS_GAIN)

    def forward(self, states: Tensor, distances: Tensor, mask: Tensor, wanted: Tensor | None) -> Tensor:
        """Update the states of all events, and return those that are wanted.

        Args:
            states: The (windows * length, dimension) states, window after window.
            distances: The (length, length) distances between the slots of a window, on the CPU.
            mask: A (windows, 1, length, length) tensor that is 0 where a query may attend to a key, and else MASKED.
            wanted: The (wanted,) slots to return, on the CPU. By default, all are returned.
        """
        n_windows, length, heads = len(mask), len(distances), self.distance_bias.shape[1]
        projected = self.query_key_value(self.attention_norm(states)).view(n_windows, length, 3, heads, -1)
        query, key, value = (part.transpose(1, 2).flatten(0, 1) for part in projected.unbind(2))
        bias = gather(DISTANCE_BIAS_GAIN * self.distance_bias, distances.flatten())
        bias = mask + bias.T.contiguous().view(heads, length, length)
        # torch's fused attention is no faster at these lengths, and on a CPU it gives no gradient for the bias.
        logits = torch.baddbmm(bias.flatten(0, 1), query, key.mT, alpha=query.shape[2] ** -0.5)
        attended = (logits.softmax(dim=2) @ value).unflatten(0, (n_windows, heads)).transpose(1, 2).reshape_as(states)
        if wanted is not None:
            states, attended = gather(states, wanted), gather(attended, wanted)
        states = states + self.dropout(self.output(attended))
        hidden = functional.gelu(self.expand(self.feed_forward_norm(states)))
        updated: Tensor = states + self.dropout(self.contract(hidden))
        return updated


class CausalTransformer(nn.Module):
    """A stack of blocks in which each event attends to itself and to the earlier events of its own history."""

    def __init__(self, dimension: int, hidden: int, layers: int, heads: int, max_length: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.norm = ByteDropout(dropout), nn.LayerNorm(dimension)
        self.blocks = nn.ModuleList(Block(dimension, hidden, heads, max_length, dropout) for _ in range(layers))

    def forward(self, inputs: Tensor, n_earlier: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Return the (windows * length, dimension) final states, or only those in the wanted slots.

        Args:
            inputs: The (windows * length, dimension) embeddings of the events, window after window.
            n_earlier: The (windows, length) number of events before each one in its history, on the CPU. Those that
                are in the same window lie directly before it.
            wanted: The (wanted,) slots to return, on the CPU.
        """
        slots = torch.arange(n_earlier.shape[1], device=n_earlier.device)
        distances = slots[:, None] - slots
        # A later event counts as further away than any history is long.
        reach = to_device(inputs, distances.float().masked_fill(distances < 0, torch.inf))
        mask = (reach - to_device(inputs, n_earlier.float())[:, None, :, None]).gt_(0).mul_(MASKED)
        states = self.dropout(inputs)
        for block in self.blocks:
            states = block(states, distances.abs(), mask, wanted if block is self.blocks[-1] else None)
        outputs: Tensor = self.norm(states)
        return outputs
