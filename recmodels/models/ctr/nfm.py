"""NFM: He and Chua, "Neural Factorization Machines for Sparse Predictive Analytics", SIGIR 2017."""

from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.ctr.fields import DeepSettings, FieldEmbeddings
from recmodels.models.pairs import PairRecommender
from recmodels.nn.layers import mlp


class Nfm(PairRecommender):
    """Adds a linear term to an MLP on the bi-interaction pooling of a row's attributes."""

    settings_class = DeepSettings

    def __init__(self, features: Features, settings: DeepSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)
        self.dropout = nn.Dropout(settings.dropout)
        self.deep = mlp(settings.dimension, settings.hidden, settings.layers, 1, settings.dropout)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        pooled = self.dropout(self.fields.bi_interaction(user, item))
        return self.to_scores(self.fields.linear(user, item) + self.deep(pooled).flatten())
