"""A recommender that knows items only by their content, and how many users each has."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recmodels.data.dataset import Features
from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.models.content.content_map import TEMPERATURE, ContentMap
from recmodels.models.content.item_content import ItemContent, ItemContentSettings
from recmodels.models.content.popularity import fit_popularity, predict_popularity
from recmodels.models.history_based import HistoryRecommender
from recmodels.nn.interaction_matrix import CsrMatrix, interaction_matrix, recency_matrix
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.settings import Bounds, Dimension, LogUniform

# Under `next-item`, each of a history's latest events counts this much of the one after it.
RECENCY_DECAY, RECENCY_WINDOW = 0.7, 20
ITEMS_PER_BLOCK = 16_384


class ContentSettings(ItemContentSettings):
    """The settings of `content`."""

    dimension: Dimension = 256
    """The tuned item vectors have this length."""
    epochs: Annotated[int, Bounds(1, 100_000)] = 6
    """Training makes this many passes over the events, but takes between 20 and 150 steps."""
    learning_rate: Annotated[float, Bounds(1e-7, 10), LogUniform(3e-4, 1e-2)] = 2e-3
    """The map from an item's content to its tuned vector is trained with this learning rate."""


class Content(HistoryRecommender):
    """Scores an item by the logit of its content given the history's, plus the logarithm of its popularity.

    For an item without events, the popularity is predicted from its content, so cold and warm items share one scale.
    """

    settings_class = ContentSettings
    settings: ContentSettings
    content: ItemContent
    # The (items, dimension) unit vectors of the learned map.
    tuned_vectors: Tensor
    # The (items,) logarithms of the numbers of users: counted if there are any, and else predicted.
    log_popularity: Tensor

    def learn(self, histories: Histories, device: torch.device) -> None:
        self.learn_from(ItemContent.fit(self.features, device), histories, device)

    def learn_from(self, content: ItemContent, histories: Histories, device: torch.device) -> None:
        """Do what `learn` does, on content that has been encoded already."""
        if content.is_empty:
            raise ModelError(
                "The model content needs to know something of the items, and no two share a word, tag or attribute.\n"
                "Give an items table and set text.enabled=true or tfidf.enabled=true, or choose hybrid."
            )
        content_map = ContentMap(content, self.settings.dimension).to(device)
        content_map.fit(content, histories, self.settings.epochs, self.settings.learning_rate)
        degree = interaction_matrix(histories, content.n_items, device).T.row_counts().float()
        weights = {"degree": degree, "popularity": fit_popularity(content, degree)}
        for prefix, tensors in (("map", content_map.state_dict()), ("encoding", content.encoding)):
            weights |= {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}
        self.set_weights(weights, content)

    @torch.no_grad()
    def set_weights(self, weights: dict[str, Tensor], content: ItemContent | None = None) -> None:
        """Apply what `learn` found to the items of this model's features, which may be more than it learned from."""
        self.weights, degree = weights, weights["degree"]
        self.content = content or ItemContent.encode(self.features, _with_prefix(weights, "encoding."), degree.device)
        content_map = ContentMap(self.content, self.settings.dimension)
        content_map.load_state_dict(_with_prefix(weights, "map."))
        content_map.to(degree.device).eval()
        blocks = torch.arange(self.features.n_items, device=degree.device).split(ITEMS_PER_BLOCK)
        self.tuned_vectors = torch.cat([content_map(self.content, items) for items in blocks])
        degree = pad(degree, (0, self.features.n_items - len(degree)))
        self.log_popularity = degree.log().where(degree > 0, predict_popularity(self.content, weights["popularity"]))
        # The score is the mean of the map's two logits. Without vectors, the second does not exist.
        share = 0.5 if self.content.vectors else 1.0
        self._scales = [share / TEMPERATURE, *(share * content_map.source_scales()).tolist()]

    def history_matrix(self, histories: Histories) -> SparseMatrix:
        """Return the (users, items) weight that each item of a history has in its user's vector."""
        if self.task.has_order:
            return recency_matrix(histories, self.features.n_items, RECENCY_DECAY, RECENCY_WINDOW, self.device)
        return interaction_matrix(histories, self.features.n_items, self.device)

    def score_items(self, histories: Histories) -> Tensor:
        return self.scorer_of(slice(None))(self.user_vectors(histories))

    def user_vectors(self, histories: Histories) -> list[Tensor]:
        """Return the (users, width) vectors of the histories in the tuned space, and then in each source's."""
        matrix = CsrMatrix.from_coordinates(self.history_matrix(histories))
        return [scale * normalize(matrix @ vectors) for scale, vectors in zip(self._scales, self._spaces, strict=True)]

    def scorer_of(self, items: Tensor | slice) -> Callable[[list[Tensor]], Tensor]:
        """Gather some items' vectors, and return a function from `user_vectors` to (users, those items) scores."""
        return partial(_score, self.log_popularity[items], [vectors[items] for vectors in self._spaces])

    def user_item_vectors(self, histories: Histories) -> tuple[Tensor, Tensor]:
        users = pad(torch.cat(self.user_vectors(histories), dim=1), (0, 1), value=1)
        return users, torch.cat([*self._spaces, self.log_popularity[:, None]], dim=1)

    def with_new_items(self, features: Features) -> Self:
        extended = copy.copy(self)
        extended.features = features
        extended.set_weights(self.weights)
        return extended

    def load(self, folder: Path, device: torch.device) -> None:
        super().load(folder, device)
        self.set_weights(self.weights)

    @property
    def _spaces(self) -> list[Tensor]:
        return [self.tuned_vectors, *self.content.vectors.values()]


def _score(log_popularity: Tensor, item_vectors: list[Tensor], user_vectors: list[Tensor]) -> Tensor:
    scores = log_popularity.repeat(len(user_vectors[0]), 1)
    for users, items in zip(user_vectors, item_vectors, strict=True):
        scores.addmm_(users, items.T)
    return scores


def _with_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
