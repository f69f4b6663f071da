"""AutoInt: Song and others, "Automatic Feature Interaction Learning via Self-Attentive Neural Networks", CIKM 2019."""

from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.ctr.fields import Fields
from recmodels.models.neural import NeuralRecommender
from recmodels.settings import AttentionSettings

# Attention is all but uniform between short vectors, and the L2 penalty would keep it so.
FIELD_GAIN = 3.0


class AutoInt(NeuralRecommender):
    def __init__(self, features: Features, settings: AttentionSettings) -> None:
        super().__init__(features)
        self.fields = Fields(features, settings)
        self.interacting = nn.Sequential(*(InteractingLayer(settings) for _ in range(settings.rounds)))
        self.output = nn.Linear(self.fields.count * settings.dimension, 1)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.with_offset(self.output(self.interacting(FIELD_GAIN * self.fields(user, item)).flatten(1)))


class InteractingLayer(nn.Module):
    """Self-attention among the fields, with a projected residual."""

    def __init__(self, settings: AttentionSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.projections = nn.Linear(settings.dimension, 4 * settings.dimension, bias=False)

    def forward(self, fields: Tensor) -> Tensor:
        query, key, value, residual = self.projections(fields).unflatten(2, (4, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended: Tensor = (query @ key.mT).softmax(dim=-1) @ value + residual
        return attended.relu().transpose(1, 2).flatten(2)
