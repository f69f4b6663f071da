"""User-based neighbours, which only the hybrid uses."""

from functools import cached_property

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.history_based import HistoryRecommender
from recmodels.nn.interaction_matrix import GraphMatrix, interaction_matrix, map_by_chunks, scale_by_degree
from recmodels.nn.linear_algebra import SparseMatrix


class UserKnn(HistoryRecommender):
    """Every training user votes for their own items, with the square of their similarity to the history.

    The square makes a few close neighbours count for more than many distant ones, which no linear model can do.
    """

    def learn(self, histories: Histories, device: torch.device) -> None:
        matrix = interaction_matrix(histories, self.features.n_items, device)
        self.weights = {"user": matrix.row.int(), "item": matrix.column.int(), "value": matrix.value}

    def score_items(self, histories: Histories) -> Tensor:
        to_similarities, to_votes = self._matrices
        matrix = scale_by_degree(interaction_matrix(histories, self.features.n_items, self.device), 0.5, 0)
        return map_by_chunks(lambda items: to_votes @ (to_similarities @ items).square_(), matrix.to_dense()).sqrt_()

    @cached_property
    def _matrices(self) -> tuple[GraphMatrix, GraphMatrix]:
        user, item, value = (self.weights[name] for name in ("user", "item", "value"))
        matrix = SparseMatrix(user.long(), item.long(), value, (self.features.n_users, self.features.n_items))
        # Sharing a rare item makes two users more alike, and a user with many items gives each a smaller vote.
        to_similarities, to_votes = scale_by_degree(matrix, 0.5, 0.5), scale_by_degree(matrix, 0.25, 0).T
        return GraphMatrix(to_similarities), GraphMatrix(to_votes)
