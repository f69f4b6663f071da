"""FM: Rendle, "Factorization Machines", ICDM 2010."""

from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.models.ctr.fields import Fields
from recmodels.models.neural import NeuralRecommender
from recmodels.settings import FmSettings


class Fm(NeuralRecommender):
    def __init__(self, features: Features, settings: FmSettings) -> None:
        super().__init__(features)
        self.fields = Fields(features, settings)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.with_offset(self.fields.linear(user, item) + self.fields.bi_interaction(user, item).sum(dim=1))
