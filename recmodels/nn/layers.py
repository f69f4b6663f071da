"""The two building blocks that most networks here share."""

from torch import Tensor, nn

from recmodels.nn.ragged import gather

# At torch's default scale of 1, these models learn far more slowly.
EMBEDDING_SCALE = 0.1


class HostIndexEmbedding(nn.Embedding):
    """It takes its indexes on the host."""

    def forward(self, input: Tensor) -> Tensor:
        return gather(self.weight, input.flatten()).view(*input.shape, self.embedding_dim)


def embedding(count: int, dimension: int, scale: float = EMBEDDING_SCALE) -> HostIndexEmbedding:
    table = HostIndexEmbedding(count, dimension)
    nn.init.normal_(table.weight, std=scale)
    return table


def mlp(inputs: int, hidden: int, layers: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    """`layers` hidden layers with ReLU, then a linear one."""
    stack = nn.Sequential()
    for _ in range(layers):
        stack.extend([nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Dropout(dropout)])
        inputs = hidden
    return stack.append(nn.Linear(inputs, outputs))
