"""EASE: a ridge regression of each item on all the others (Steck, 2019)."""

from typing import Annotated

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.history_based import LinearRecommender
from recmodels.models.linear.item_item import (
    DenseItemSettings,
    gram_blocks,
    invert_with_penalty,
    score_by_item_weights,
    select_columns,
)
from recmodels.nn.interaction_matrix import interaction_matrix, normalize_users
from recmodels.settings import Bounds, Choice, LogUniform


class EaseSettings(DenseItemSettings):
    """The settings of `ease`."""

    regularization: Annotated[float, Bounds(1e-3, 1e6), LogUniform(2.0, 200.0)] = 30.0
    """The L2 penalty is this times the root of an item's mean number of users, so that one value suits most datasets.
    See docs/list-models.md#formulas."""
    user_normalization: Annotated[float, Bounds(0, 1), Choice([0.0, 0.125, 0.25, 0.375, 0.5])] = 0.25
    """A user's row is divided by its length to this power, so that the longest histories do not decide every weight.
    The paper has 0."""


class Ease(LinearRecommender):
    """Scores a history by its product with the item-to-item weights that reconstruct the training rows best."""

    settings_class = EaseSettings
    settings: EaseSettings

    def learn(self, histories: Histories, device: torch.device) -> None:
        matrix = interaction_matrix(histories, self.features.n_items, device)
        items = self.settings.choose_items("ease", matrix.T.row_counts(), "chebycf or item-knn")
        scaled = select_columns(normalize_users(matrix, self.settings.user_normalization), items)
        gram = matrix.value.new_zeros(len(items), len(items))
        for block in gram_blocks(scaled):
            gram[block.row, block.column] = block.value
        inverse = invert_with_penalty(gram, self.settings.regularization * gram.diagonal().mean().sqrt())
        weights = inverse.div_(-inverse.diagonal().clone()).fill_diagonal_(0)
        self.weights = self.settings.to_weights(weights, items, self.features.n_items)

    def score_items(self, histories: Histories) -> Tensor:
        return score_by_item_weights(self.history_matrix(histories), self.weights)
