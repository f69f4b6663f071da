"""The tag-aware graph model of Boudiba and Dkaki (CIRCLE 2022), with the convolutional aggregator."""

from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.tags.tag_graph import TagGraph, TagGraphSettings


class TagGcn(TagGraph):
    """GraphSAGE on tag profiles, with the convolutional aggregator."""

    def __init__(self, features: Features, settings: TagGraphSettings) -> None:
        super().__init__(features, settings, lambda: ConvolutionalAggregator(settings))


class ConvolutionalAggregator(nn.Module):
    """Averages a node together with its sampled neighbours, as in equations 10 and 11."""

    def __init__(self, settings: TagGraphSettings) -> None:
        super().__init__()
        self.sample_size = settings.neighbours
        self.linear = nn.Linear(settings.dimension, settings.dimension)

    def forward(self, own: Tensor, neighbours: Tensor, has_neighbours: Tensor, is_user: Tensor) -> Tensor:
        count = self.sample_size * has_neighbours
        mixed: Tensor = self.linear((own + count * neighbours) / (count + 1))
        return mixed.tanh()
