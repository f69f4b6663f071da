"""The same ranking for everyone: what a personalised model has to beat."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features, Interactions
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.ragged import gather
from recmodels.settings import Settings

# An item's mean rating is pulled towards the global mean as if by this many further ratings.
PRIOR_RATINGS = 5.0


class Popularity(NeuralRecommender):
    """For labels, an item's training positives; for ratings, its damped mean. Oversampling is ignored."""

    def __init__(self, features: Features, settings: Settings) -> None:
        super().__init__(features)
        self.by_item = nn.Buffer(torch.zeros(features.n_items))

    def fit(self, rows: Interactions) -> None:
        n_items = self.features.n_items
        sums = torch.bincount(rows.item, rows.target.double(), n_items)
        if self.features.task == "labels":
            # Negatives are drawn uniformly, so an item's odds are its positives against an even share of them.
            even_share = (len(rows) - sums.sum()) / n_items
            self.by_item.copy_(torch.log((sums + 1) / (even_share + 1)))
        else:
            counts = torch.bincount(rows.item, minlength=n_items)
            self.by_item.copy_((sums + PRIOR_RATINGS * self.features.target_mean) / (counts + PRIOR_RATINGS))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return gather(self.by_item, item)
