"""NeuMF (GMF-MLP): He and others, "Neural Collaborative Filtering", WWW 2017."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.factorization.ncf_mlp import NcfMlp, NcfSettings
from recmodels.nn.layers import embedding


class NeuMf(NcfMlp):
    """Adds generalized matrix factorization (GMF) to the MLP.

    The paper applies one linear layer to the concatenation of both parts, which equals a sum of one term for each.
    """

    def __init__(self, features: Features, settings: NcfSettings) -> None:
        super().__init__(features, settings)
        self.gmf_user = embedding(features.n_users, settings.dimension, scale=0.03)
        self.gmf_item = embedding(features.n_items, settings.dimension, scale=0.03)
        # With weights of 1, GMF starts as plain matrix factorization.
        self.gmf_output = nn.Parameter(torch.ones(settings.dimension))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        gmf: Tensor = (self.gmf_user(user) * self.gmf_item(item) * self.gmf_output).sum(dim=1)
        return super().forward(user, item) + gmf
