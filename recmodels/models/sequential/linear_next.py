"""A ridge regression from the decayed history to the next item."""

from typing import Annotated

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.history_based import LinearRecommender
from recmodels.models.linear.item_item import (
    BLOCK_PAIRS,
    DenseItemSettings,
    invert_with_penalty,
    positions_among,
    score_by_item_weights,
)
from recmodels.nn.interaction_matrix import CsrMatrix, recency_matrix
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.settings import Bounds, Choice, LogUniform

# Above this share of entries, a dense product is the quicker one.
MAX_SPARSE_DENSITY = 0.05


class LinearNextSettings(DenseItemSettings):
    """The settings of `linear-next`."""

    decay: Annotated[float, Bounds(0, 1), Choice([0.3, 0.5, 0.6, 0.7, 0.8, 0.9])] = 0.8
    """Each event of a history counts this many times as much as the one after it."""
    history: Annotated[int, Bounds(1, 10_000)] = 20
    """The model reads this many of a user's latest events."""
    regularization: Annotated[float, Bounds(1e-3, 1e6), LogUniform(2.0, 200.0)] = 17.0
    """The L2 penalty is this times the root of the Gram matrix's mean diagonal, so that one value suits most
    datasets."""


class LinearNext(LinearRecommender):
    """Every event after a user's first is one observation, whose regressors are the events before it.

    The regressors are never formed. Their Gram matrix is a sum over the pairs of events that are close in a history.
    """

    settings_class = LinearNextSettings
    settings: LinearNextSettings

    def learn(self, histories: Histories, device: torch.device) -> None:
        settings, n_items = self.settings, self.features.n_items
        items = settings.choose_items("linear-next", torch.bincount(histories.items, minlength=n_items), "sasrec")
        events, later = positions_among(items, n_items)[histories.items], histories.steps_from_end
        weights = settings.decay ** torch.arange(settings.history, dtype=torch.float32)
        # The rows of `transitions` are the next items, and its columns the items before them.
        gram, transitions = (torch.zeros(len(items), len(items), device=device) for _ in range(2))
        for lag in range(min(settings.history, int(later.max())) + 1):
            first = ((later >= lag) & (events >= 0) & (events.roll(-lag) >= 0)).nonzero().flatten()
            earlier, following = events[first].to(device), events[first + lag].to(device)
            # Two events appear together in the regressors of each later event whose window holds both.
            products = torch.cat([torch.zeros(1), (weights[lag:] * weights[: len(weights) - lag]).cumsum(0)])
            values = products[later[first + lag].clamp(max=len(products) - 1)].to(device)
            gram.view(-1).index_add_(0, earlier * len(items) + following, values)
            if lag:
                backwards = following * len(items) + earlier
                gram.view(-1).index_add_(0, backwards, values)
                transitions.view(-1).index_add_(0, backwards, torch.full_like(values, float(weights[lag - 1])))
        inverse = invert_with_penalty(gram, settings.regularization * gram.diagonal().mean().clamp(min=1).sqrt())
        for block in transitions.split(max(1, BLOCK_PAIRS // len(items))):
            block.copy_(_multiply(block, inverse))
        self.weights = settings.to_weights(inverse.copy_(transitions.T), items.to(device), n_items)

    def history_matrix(self, histories: Histories) -> SparseMatrix:
        settings = self.settings
        return recency_matrix(histories, self.features.n_items, settings.decay, settings.history, self.device)

    def score_items(self, histories: Histories) -> Tensor:
        return score_by_item_weights(self.history_matrix(histories), self.weights)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two dense matrices, of which the left one may be mostly zeros."""
    row, column = left.nonzero(as_tuple=True)
    if len(row) > MAX_SPARSE_DENSITY * left.numel():
        return left @ right
    return CsrMatrix.from_coordinates(SparseMatrix(row, column, left[row, column], (len(left), len(right)))) @ right
