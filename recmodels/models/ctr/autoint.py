"""AutoInt: Song and others, "Automatic Feature Interaction Learning via Self-Attentive Neural Networks", CIKM 2019."""

from typing import Annotated

from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.errors import ModelError
from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.models.pairs import PairRecommender
from recmodels.nn.attribute_nodes import AttributeSettings
from recmodels.settings import Bounds, Choice, SearchRange

# Attention between embeddings of small norm is nearly uniform, and the L2 penalty would keep it so.
FIELD_GAIN = 3.0


class AttentionSettings(AttributeSettings):
    """The settings of the models with multi-head attention among the fields."""

    learning_rate: float = 2e-3
    heads: Annotated[int, Bounds(1, 64)] = 2
    """The attention among the fields has this many heads. It must divide `train.dimension`."""
    rounds: Annotated[int, Bounds(1, 16)] = 2
    """The fields go through this many rounds of attention or propagation."""

    def __post_init__(self) -> None:
        if self.dimension % self.heads:
            raise ModelError(
                f"train.dimension ({self.dimension}) is not divisible by train.heads ({self.heads}).\n"
                "Make it a multiple of train.heads."
            )

    def search_space(self) -> dict[str, SearchRange]:
        space = super().search_space()
        return space | {"dimension": self._divisible_by_heads(space["dimension"])}

    def search_grid(self) -> dict[str, Choice]:
        grid = super().search_grid()
        return grid | {"dimension": self._divisible_by_heads(grid["dimension"])}

    def _divisible_by_heads(self, dimensions: SearchRange) -> Choice:
        assert isinstance(dimensions, Choice)
        return Choice([size for size in dimensions.values if int(size) % self.heads == 0])


class AutoInt(PairRecommender):
    """Applies layers of multi-head self-attention to the field embeddings, and then a linear output layer."""

    settings_class = AttentionSettings

    def __init__(self, features: Features, settings: AttentionSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)
        self.interacting = nn.Sequential(*(InteractingLayer(settings) for _ in range(settings.rounds)))
        self.output = nn.Linear(self.fields.count * settings.dimension, 1)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.to_scores(self.output(self.interacting(FIELD_GAIN * self.fields(user, item)).flatten(1)))


class InteractingLayer(nn.Module):
    """Multi-head self-attention among the fields, with a projected residual connection."""

    def __init__(self, settings: AttentionSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.projections = nn.Linear(settings.dimension, 4 * settings.dimension, bias=False)

    def forward(self, fields: Tensor) -> Tensor:
        """Map (rows, fields, dimension) embeddings to new ones of the same shape."""
        query, key, value, residual = self.projections(fields).unflatten(2, (4, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended: Tensor = (query @ key.mT).softmax(dim=-1) @ value + residual
        return attended.relu().transpose(1, 2).flatten(2)
