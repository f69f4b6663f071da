"""An item's embedding, as a sum of what its id and its side information say."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import concat_ranges, gather, offsets_of

INITIAL_DEVIATION = 0.02


class AttributeEmbedding(nn.Module):
    """The weighted sum of the embeddings of an item's attributes, over the square root of their number."""

    def __init__(self, features: Features, dimension: int) -> None:
        super().__init__()
        owner, attribute, weight, field = (
            features.tensors[f"item_attribute{name}"] for name in ("_owner", "", "_weight", "_field")
        )
        # Field 0 is the id.
        kept = field.nonzero().flatten()
        kept = kept[owner[kept].argsort(stable=True)]
        distinct, self.attributes = attribute[kept].unique(return_inverse=True)
        self.sizes = torch.bincount(owner[kept], minlength=features.n_items)
        self.starts = offsets_of(self.sizes)
        self.weights = nn.Buffer(weight[kept] / self.sizes[owner[kept]].sqrt(), persistent=False)
        # An attribute that no training row has stays at zero.
        self.table = nn.Parameter(torch.zeros(len(distinct), dimension))

    def forward(self, items: Tensor) -> Tensor:
        """Map (n,) items on the CPU to (n, dimension) vectors."""
        sizes = self.sizes[items]
        entries, _ = concat_ranges(self.starts[items], sizes)
        return BagSum(self.attributes[entries], sizes, gather(self.weights, entries))(self.table)


class ItemEmbedding(nn.Module):
    """The embedding of an item's id, plus one term for each kind of side information.

    An item without training rows has only those terms. A further kind, such as a projection of dense vectors, is one
    more module in `side_information` that maps (n,) items on the CPU to (n, dimension) vectors.
    """

    def __init__(self, features: Features, dimension: int, uses_attributes: bool) -> None:
        super().__init__()
        self.ids = embedding(features.n_items, dimension, INITIAL_DEVIATION)
        # The number of training rows of each item.
        self.counts = nn.Buffer(torch.zeros(features.n_items))
        self.side_information = nn.ModuleDict()
        fields = features.tensors.get("item_attribute_field")
        if uses_attributes and fields is not None and fields.any():
            self.side_information["attributes"] = AttributeEmbedding(features, dimension)

    def forward(self, items: Tensor) -> Tensor:
        """Map (n,) items on the CPU to (n, dimension) vectors."""
        vectors: Tensor = self.ids(items) * gather(self.counts, items).sign()[:, None]
        for term in self.side_information.values():
            vectors = vectors + term(items)
        return vectors
