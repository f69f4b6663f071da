"""Embedding tables and MLPs, which most networks here are built from."""

from torch import Tensor, nn

from recmodels.nn.ragged import gather

# At torch's default scale of 1, these models learn far more slowly.
EMBEDDING_SCALE = 0.1


class HostIndexEmbedding(nn.Embedding):
    """An embedding table that takes its indexes on the CPU, wherever its weights are."""

    def forward(self, input: Tensor) -> Tensor:
        """Look up indexes of any shape, and return a (*shape, dimension) tensor."""
        return gather(self.weight, input.flatten()).view(*input.shape, self.embedding_dim)


def embedding(count: int, dimension: int, scale: float = EMBEDDING_SCALE) -> HostIndexEmbedding:
    """Build a (count, dimension) embedding table, initialised from a normal distribution of deviation `scale`."""
    table = HostIndexEmbedding(count, dimension)
    nn.init.normal_(table.weight, std=scale)
    return table


def mlp(inputs: int, hidden: int, layers: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    """Build an MLP with `layers` hidden ReLU layers and a linear output layer."""
    stack = nn.Sequential()
    for _ in range(layers):
        stack.extend([nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Dropout(dropout)])
        inputs = hidden
    return stack.append(nn.Linear(inputs, outputs))
