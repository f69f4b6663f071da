"""ChebyCF: a polynomial filter on the spectrum of the item graph (Kim, Sung, Han and Lee, 2025)."""

from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebinterpolate
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.history_based import LinearRecommender, MemorySettings
from recmodels.nn.interaction_matrix import CsrMatrix, GraphMatrix, interaction_matrix, map_by_chunks, scale_by_degree
from recmodels.nn.linear_algebra import SparseMatrix, truncated_svd
from recmodels.settings import Bounds, Choice

# The singular values of a normalised graph fall slowly.
SVD_ITERATIONS = 6


class ChebyCfSettings(MemorySettings):
    """The settings of `chebycf`."""

    order: Annotated[int, Bounds(1, 64)] = 8
    """The filter is a Chebyshev polynomial of this order, the paper's K."""
    flatness: Annotated[float, Bounds(0.01, 100), Choice([1.0, 1.5, 2.0, 3.0, 4.0, 8.0, 20.0])] = 4.0
    """The higher it is, the wider is the band of middle frequencies that the filter passes alike. It is the paper's
    phi."""
    low_pass_weight: Annotated[float, Bounds(0, 100), Choice([0.0, 0.1, 0.2, 0.3, 0.6, 1.0])] = 0.3
    """An ideal low-pass filter is added with this weight, the paper's alpha."""
    low_pass_rank: Annotated[int, Bounds(0, 8192), Choice([32, 64, 128, 256, 512])] = 0
    """The ideal filter passes this many of the lowest frequencies, the paper's eta. 0 takes one for each 2,500 training
    pairs, from 8 to 256."""
    degree_power: Annotated[float, Bounds(0, 1), Choice([0.0, 0.1, 0.2, 0.3, 0.4, 0.5])] = 0.3
    """The history is divided by each item's degree to this power, and the scores are multiplied by it. It is the
    paper's beta."""


class ChebyCf(LinearRecommender):
    """Filters a history as a signal on the item graph. Its memory grows with the events, not with the item pairs."""

    settings_class = ChebyCfSettings
    settings: ChebyCfSettings

    def learn(self, histories: Histories, device: torch.device) -> None:
        matrix = interaction_matrix(histories, self.features.n_items, device)
        rank = self.settings.low_pass_rank or low_pass_rank_for(len(matrix.value))
        needed = 16 * rank * sum(matrix.shape) + 80 * len(matrix.value)
        self.settings.check_memory("chebycf", needed, "Choose item-knn, lower train.low_pass_rank")
        graph = scale_by_degree(matrix, 0.5, 0.5)
        self.weights = {
            "user": graph.row.int(),
            "item": graph.column.int(),
            "edge": graph.value,
            "degree": matrix.T.row_sums(matrix.value),
            "low_frequencies": truncated_svd(graph, rank, SVD_ITERATIONS)[2],
        }

    def score_items(self, histories: Histories) -> Tensor:
        degree, low = self.weights["degree"], self.weights["low_frequencies"]
        # An item without events has no edges, so it neither sends nor receives anything.
        scale = (degree**self.settings.degree_power).where(degree > 0, 0)
        matrix = self.history_matrix(histories)
        matrix = matrix.with_values((matrix.value / scale[matrix.column]).nan_to_num(posinf=0))
        signals = map_by_chunks(self._filter, matrix.to_dense())
        signals.addmm_(CsrMatrix.from_coordinates(matrix) @ low, low.T, alpha=self.settings.low_pass_weight)
        return signals.mul_(scale)

    def _filter(self, signals: Tensor) -> Tensor:
        """Apply the Chebyshev polynomial of the rescaled Laplacian to (items, users) signals, which it overwrites."""
        to_users, to_items = self._graph
        first, second, *others = self._coefficients
        # The Laplacian is I - R'R, and rescaled to [-1, 1] it is I - 2R'R.
        previous, current = signals, torch.add(signals, to_items @ (to_users @ signals), alpha=-2)
        filtered = (first * previous).add_(current, alpha=second)
        for coefficient in others:
            following = previous.neg_().add_(current, alpha=2).add_(to_items @ (to_users @ current), alpha=-4)
            previous, current = current, following
            filtered.add_(current, alpha=coefficient)
        return filtered

    @cached_property
    def _coefficients(self) -> list[float]:
        return plateau_coefficients(self.settings.order, self.settings.flatness)

    @cached_property
    def _graph(self) -> tuple[GraphMatrix, GraphMatrix]:
        """The normalised (users, items) matrix R, and its transpose."""
        user, item, edge = (self.weights[name] for name in ("user", "item", "edge"))
        graph = SparseMatrix(user.long(), item.long(), edge, (self.features.n_users, self.features.n_items))
        return GraphMatrix(graph), GraphMatrix(graph.T)


def low_pass_rank_for(n_pairs: int) -> int:
    """Return how many of the lowest frequencies can be estimated from so many user and item pairs."""
    return min(256, max(8, n_pairs // 2500))


def plateau_coefficients(order: int, flatness: float) -> list[float]:
    """Interpolate the paper's plateau function, which falls from 1 at -1 to 0 at 1, in the Chebyshev basis."""

    def plateau(x: Any) -> Any:
        return (1 - np.sign(x) * abs(x) ** flatness) / 2

    return [float(coefficient) for coefficient in chebinterpolate(plateau, order)]
