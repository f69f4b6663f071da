"""The base class of the two graph models of Boudiba and Dkaki (CIRCLE 2022), which differ in their aggregator."""

from collections.abc import Callable

from torch import Tensor, nn

from recmodels.data.dataset import Features, Interactions
from recmodels.models.tags.embeddings import TagEmbeddings, TagModelSettings, biased_dot_product
from recmodels.models.tags.graphsage import GraphSage, GraphSageSettings
from recmodels.settings import Value


class TagGraphSettings(TagModelSettings, GraphSageSettings):
    """The settings of `tag-gnn` and `tag-gcn`."""

    residual: bool = True
    """If it is true, each graph layer adds its output to a node's state. Otherwise the output replaces that state."""

    @classmethod
    def legacy_values(cls) -> dict[str, Value]:
        return super().legacy_values() | {"residual": False}


class TagGraph(GraphSage):
    """GraphSAGE on tag profiles, with the layers that `aggregator` builds."""

    settings_class = TagGraphSettings
    version = 3
    inputs: TagEmbeddings

    def __init__(self, features: Features, settings: TagGraphSettings, aggregator: Callable[[], nn.Module]) -> None:
        layer = (lambda: Residual(aggregator())) if settings.residual else aggregator
        super().__init__(features, settings, TagEmbeddings(features, settings), layer)

    def precompute(self, rows: Interactions) -> None:
        super().precompute(rows)
        self.inputs.precompute(rows)

    def regress(self, ends: Tensor) -> Tensor:
        output = super().regress(ends)
        return output + biased_dot_product(*ends.chunk(2, dim=1)) if self.settings.dot_product else output


class Residual(nn.Module):
    """Adds an aggregator's output to the node's own state, which a few sampled neighbours would otherwise drown out."""

    def __init__(self, aggregator: nn.Module) -> None:
        super().__init__()
        self.aggregator = aggregator

    def forward(self, own: Tensor, neighbours: Tensor, has_neighbours: Tensor, is_user: Tensor) -> Tensor:
        update: Tensor = self.aggregator(own, neighbours, has_neighbours, is_user)
        return own + update
