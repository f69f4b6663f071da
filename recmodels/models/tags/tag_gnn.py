"""The tag-aware graph model of Boudiba and Dkaki (CIRCLE 2022), with the mean aggregator."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.tags.tag_graph import TagGraph, TagGraphSettings


class TagGnn(TagGraph):
    """GraphSAGE on tag profiles, with the mean aggregator."""

    def __init__(self, features: Features, settings: TagGraphSettings) -> None:
        super().__init__(features, settings, lambda: MeanAggregator(settings.dimension))


class MeanAggregator(nn.Module):
    """Concatenates a projection of a node's state with a projection of its neighbours' mean."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.own = nn.Linear(dimension, dimension - dimension // 2)
        self.neighbours = nn.Linear(dimension, dimension // 2)

    def forward(self, own: Tensor, neighbours: Tensor, has_neighbours: Tensor, is_user: Tensor) -> Tensor:
        return torch.cat([self.own(own), self.neighbours(neighbours)], dim=1).tanh()
