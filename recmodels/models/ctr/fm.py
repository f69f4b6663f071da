"""FM: Rendle, "Factorization Machines", ICDM 2010."""

from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.models.pairs import PairRecommender
from recmodels.nn.attribute_nodes import AttributeSettings


class Fm(PairRecommender):
    """Scores a row by a linear term plus the dot products of all pairs of its attributes' embeddings."""

    settings_class = AttributeSettings

    def __init__(self, features: Features, settings: AttributeSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.to_scores(self.fields.linear(user, item) + self.fields.bi_interaction(user, item).sum(dim=1))
