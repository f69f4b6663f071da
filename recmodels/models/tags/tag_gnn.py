"""The tag-aware graph model of Boudiba and Dkaki (CIRCLE 2022), with the mean aggregator."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.tags.sampled_graph import SampledGraphModel, TagGraphSettings
from recmodels.nn.tag_profiles import Profiles


class TagGnn(SampledGraphModel):
    settings_class = TagGraphSettings

    def __init__(self, features: Features, settings: TagGraphSettings) -> None:
        profiles = Profiles(features, settings.embedding, settings.dimension)
        super().__init__(features, settings, profiles, lambda: MeanAggregator(settings.dimension))


class MeanAggregator(nn.Module):
    """Half of the next state comes from the node, and half from its neighbours."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.own = nn.Linear(dimension, dimension - dimension // 2)
        self.neighbours = nn.Linear(dimension, dimension // 2)

    def forward(self, own: Tensor, neighbours: Tensor, has_neighbours: Tensor, is_user: Tensor) -> Tensor:
        return torch.cat([self.own(own), self.neighbours(neighbours)], dim=1).tanh()
