"""FM: Rendle, "Factorization Machines", ICDM 2010."""

from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.models.ctr.sides import SidesRecommender, Terms
from recmodels.nn.attribute_nodes import AttributeSettings


class Fm(SidesRecommender):
    """Scores a row by a linear term plus the dot products of all pairs of its attributes' embeddings."""

    settings_class = AttributeSettings

    def __init__(self, features: Features, settings: AttributeSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        linear, _, bi_interaction = self.fields.factorization_terms(self.fields.owners(user, item))
        return self.to_scores(self.fields.bias + linear + bi_interaction.sum(dim=1))

    def terms(self, owners: Tensor) -> Terms:
        linear, sums, bi_interaction = self.fields.factorization_terms(owners)
        return Terms(linear + bi_interaction.sum(dim=1), sums, sums[:, :0])

    def cross_terms(self, users: Terms, items: Terms) -> Tensor:
        return users.vector @ items.vector.T
