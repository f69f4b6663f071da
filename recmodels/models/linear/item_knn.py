"""Item-based nearest neighbours (Deshpande and Karypis, 2004), with the asymmetric cosine of Aiolli (2013)."""

from typing import Annotated, Literal

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.history_based import LinearRecommender, MemorySettings
from recmodels.models.linear.item_item import gram_blocks, score_by_item_weights
from recmodels.nn.interaction_matrix import CsrMatrix, interaction_matrix, map_by_chunks, normalize_users
from recmodels.nn.ragged import offsets_of
from recmodels.nn.sparse_rows import keep_highest
from recmodels.settings import Bounds, Choice


class ItemKnnSettings(MemorySettings):
    """The settings of `item-knn`. Without shrinkage and at a power of 0.5, the similarity is the cosine."""

    neighbours: Annotated[int, Bounds(1, 100_000), Choice([10, 20, 50, 100, 200, 500])] = 100
    """Each item keeps this many of its most similar items."""
    neighbours_of: Literal["candidate", "history"] = "candidate"
    """It says whose neighbours are kept. Those of each `candidate` give better lists. Those of the items in the
    `history` are quicker to score, since the work then grows with the history and not with the catalogue."""
    similarity_shrinkage: Annotated[float, Bounds(0, 1_000_000), Choice([0.0, 1.0, 5.0, 20.0, 100.0])] = 10.0
    """It is added to the similarity's denominator, so that a few shared users do not make two rare items alike."""
    popularity_power: Annotated[float, Bounds(0, 1), Choice([0.2, 0.3, 0.4, 0.5, 0.6, 0.7])] = 0.5
    """The similarity's denominator has the candidate's popularity to this power, and the history item's to one minus
    it."""
    user_normalization: Annotated[float, Bounds(0, 1), Choice([0.0, 0.25, 0.5])] = 0.5
    """A user's row is divided by its length to this power, so that long histories count for less."""


class ItemKnn(LinearRecommender):
    """Scores an item by its summed similarity to its neighbours in the history."""

    settings_class = ItemKnnSettings
    settings: ItemKnnSettings

    def learn(self, histories: Histories, device: torch.device) -> None:
        settings, n_items = self.settings, self.features.n_items
        matrix = interaction_matrix(histories, n_items, device)
        k = min(settings.neighbours, n_items)
        settings.check_memory("item-knn", 8 * n_items * k, "Choose ials, lower train.neighbours")
        scaled = normalize_users(matrix, settings.user_normalization)
        popularity = scaled.T.row_sums(scaled.value.square())
        power = settings.popularity_power if settings.neighbours_of == "history" else 1 - settings.popularity_power
        as_owner, as_neighbour = popularity ** (1 - power), popularity**power
        neighbours, values = scaled.row.new_zeros(n_items, k, dtype=torch.int32), popularity.new_zeros(n_items, k)
        for block in gram_blocks(scaled):
            norms = as_owner[block.row] * as_neighbour[block.column] + settings.similarity_shrinkage
            kept = keep_highest(block.with_values((block.value / norms).masked_fill_(block.row == block.column, 0)), k)
            item, other, similarity = kept.row, kept.column, kept.value
            # The bits of positive floats sort as the floats do, so one sort orders by item and then by similarity.
            order = ((item << 32) - similarity.view(torch.int32)).argsort(stable=True)
            rank = torch.arange(len(item), device=device) - offsets_of(kept.row_counts())[item]
            best, rank = order[rank < k], rank[rank < k]
            neighbours[item[best], rank], values[item[best], rank] = other[best].int(), similarity[best]
        self.weights = {"neighbours": neighbours, "values": values}

    def score_items(self, histories: Histories) -> Tensor:
        matrix = self.history_matrix(histories)
        if self.settings.neighbours_of == "history":
            return score_by_item_weights(matrix, self.weights)
        neighbours, values = self.weights["neighbours"], self.weights["values"]
        offsets = torch.arange(len(values) + 1, dtype=neighbours.dtype, device=self.device) * values.shape[1]
        by_candidate = CsrMatrix(offsets, neighbours.flatten(), values.flatten())
        return map_by_chunks(by_candidate.__matmul__, matrix.to_dense())
